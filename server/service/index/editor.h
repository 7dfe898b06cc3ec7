#ifndef REMUL_SERVER_SERVICE_INDEX_EDITOR_H_
#define REMUL_SERVER_SERVICE_INDEX_EDITOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/service/durable/copier.h"
#include "server/service/index/table.h"

namespace remul::server {

// Makes the next version of an index from its latest. Searches see nothing of
// it meanwhile: new rows lie beyond theirs, and removals name the next version.
// After an error, drop the editor. It blocks, as its Copier does.
class IndexEditor {
 public:
  // Some of the rows that Append is to add, to be filled in.
  struct NewRows {
    Range range;
    // A whole pitch for each.
    std::byte* vectors;
    std::span<RowInfo> infos;
  };

  IndexEditor(Store& store, Copier& copier, Tenant tenant,
              std::shared_ptr<const StoredIndex> latest);
  IndexEditor(const IndexEditor&) = delete;
  IndexEditor& operator=(const IndexEditor&) = delete;
  // Unless it was kept, this takes back all that it did.
  ~IndexEditor();

  // False if there is no such row. Due before Append.
  bool Remove(int64_t id);
  // Adds `count` rows, each in place of any with its id, which the editor must
  // not have added. `expected` counts them and those that are known to follow.
  absl::Status Append(int64_t count, int64_t expected,
                      absl::FunctionRef<absl::Status(const NewRows&)> fill);
  // Appends the segment's rows that are in use, and leaves it out of the next
  // version. It must be the editor's only edit.
  absl::Status Vacate(const Segment& segment);

  // The rows that it has added.
  std::vector<RowRun> added() const;

  // The next version, once the devices have it.
  absl::StatusOr<std::shared_ptr<const StoredIndex>> Finish();
  // Due once that has taken the place of the one before.
  void Keep();

 private:
  void MarkRemoved(RowPlace place);
  absl::Status WriteRemovals();
  std::shared_ptr<const IndexShard> ShardOn(int device) const;

  Store& store_;
  Copier& copier_;
  const Tenant tenant_;
  const std::shared_ptr<const StoredIndex> latest_;
  IndexTable& table_;
  const size_t old_segments_;
  std::vector<RowPlace> removed_;
  const Segment* vacated_ = nullptr;
  bool kept_ = false;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_INDEX_EDITOR_H_
