#ifndef REMUL_CLIENT_CPP_REQUEST_INDEXES_H_
#define REMUL_CLIENT_CPP_REQUEST_INDEXES_H_

// The calls of an index. Each is the whole of its request.

#include <memory>
#include <span>

#include "client/cpp/request/request.h"
#include "remul/index_call.h"
#include "remul/operand.h"

namespace remul::internal {

IndexInfo InfoOf(const v1::IndexInfo& message);
std::shared_ptr<IndexRef> ReferTo(std::shared_ptr<Owner> owner,
                                  const v1::IndexInfo& message);

// Without `vectors`, it only removes.
absl::Status EncodeUpdate(const IndexRef& index, std::span<const int64_t> ids,
                          const Operand* vectors, const UpsertOptions& options,
                          Request& request);
// These add their outputs in the order of the protocol.
absl::Status EncodeSearch(const IndexRef& index, const View& queries, int k,
                          const SearchOptions& options, Request& request);
absl::Status EncodeFetch(const IndexRef& index, std::span<const int64_t> ids,
                         Request& request);
absl::Status EncodeListIds(const IndexRef& index, int64_t first, int64_t count,
                           Request& request);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REQUEST_INDEXES_H_
