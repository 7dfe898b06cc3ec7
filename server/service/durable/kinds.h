#ifndef REMUL_SERVER_SERVICE_DURABLE_KINDS_H_
#define REMUL_SERVER_SERVICE_DURABLE_KINDS_H_

// How each kind of thing that a name holds becomes a record with parts, and
// comes back. Each kind has a file of its own.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/disk/data_folder.h"
#include "server/service/durable/copier.h"
#include "server/store/name_table.h"

namespace remul::server {

// The values of Record::kind.
inline constexpr char kTensorKind[] = "tensor";
inline constexpr char kProgramKind[] = "program";
inline constexpr char kIndexKind[] = "index";

// A tensor of a new part.
struct PartTensor {
  using Writer = std::function<absl::Status(Copier&, Copier::Stream)>;

  std::string key;
  Layout layout;
  // Its elements in row-major order, over a stored tensor; or else its bytes.
  View matrix;
  // If set, this gives its bytes instead.
  Writer writer;
};

// These set the record's kind, device and description, and give its next part.
// A tensor's earlier parts have the first `saved_rows` of its first axis. For
// `serialized`, see Swap::definition; the result borrows it.
absl::StatusOr<std::vector<PartTensor>> SaveTensor(
    const std::shared_ptr<StoredTensor>& tensor, int64_t saved_rows,
    Record& record);
absl::StatusOr<std::vector<PartTensor>> SaveProgram(
    const StoredProgram& program, const std::string& serialized,
    Record& record);

// What the loading of one record is given.
struct Loading {
  // The device that had it if that has room for `bytes`, or else the best.
  absl::StatusOr<int> ChooseDevice(int64_t bytes) const;

  Store& store;
  Scheduler& scheduler;
  Copier& copier;
  Tenant tenant;
  const Record& record;
  RecordReader& reader;
  // For a second reader.
  DataFolder& folder;
};

// These read all of the parts. The entry has only what it holds, which is
// complete once the copier has been waited for. DATA_LOSS blames the record.
absl::StatusOr<NameEntry> LoadTensor(Loading& loading);
// Due after the tensors, whose memory a program may share.
absl::StatusOr<NameEntry> LoadProgram(Loading& loading);
absl::StatusOr<NameEntry> LoadIndex(Loading& loading);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_DURABLE_KINDS_H_
