#ifndef REMUL_SERVER_SERVICE_INDEX_UPDATE_H_
#define REMUL_SERVER_SERVICE_INDEX_UPDATE_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "remul/v1/gemm_service.pb.h"
#include "server/service/decoder.h"
#include "server/service/durable/name_writer.h"

namespace remul::server {

// The tensors of an UpdateIndex call, whose shapes agree.
struct IndexUpdate {
  static absl::StatusOr<IndexUpdate> Decode(
      const v1::UpdateIndexRequest& request, Decoder& decoder);

  int64_t id_count() const {
    return (remove ? remove->layout.elements() : 0) +
           (ids ? ids->layout.elements() : 0);
  }

  // Makes the change to `entry`, which it keeps up, and gives how many ids of
  // `remove` were there. It blocks, and is due in the name's turn.
  absl::StatusOr<int64_t> Apply(NameEntry& entry, const Caller& caller,
                                Store& store, Scheduler& scheduler,
                                NameWriter& names) const;

  std::optional<View> remove;
  std::optional<View> ids;
  std::optional<View> vectors;
  std::optional<View> tags;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_INDEX_UPDATE_H_
