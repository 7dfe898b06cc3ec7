// Lowering to Search.

#include <utility>

#include "server/job/job_builder.h"

namespace remul::server {

void JobBuilder::AddSearch(std::shared_ptr<const IndexShard> shard,
                           std::shared_ptr<SearchCall> call) {
  work_->repeatable = false;
  Append(Search{std::move(shard), {std::move(call)}, &store_.staging}, {}, {});
}

}  // namespace remul::server
