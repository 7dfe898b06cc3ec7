#ifndef REMUL_SERVER_SERVICE_LIST_PAGE_H_
#define REMUL_SERVER_SERVICE_LIST_PAGE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/service/call.h"
#include "server/service/decoder.h"
#include "server/store/name_table.h"

namespace remul::server {

// Gives the page of at most `size` names that a List request asks for, and sets
// the response's token. `bytes` is what the response counts for while queued.
template <typename Request, typename Response>
absl::StatusOr<std::vector<NameEntry>> ListPage(
    Store& store, const CallContext& context, const Request& request,
    NameKind kind, size_t size, int64_t bytes, Response& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  REMUL_RETURN_IF_ERROR(CountQueued(store, context, 1, bytes));
  std::vector<NameEntry> page =
      store.names.List(context.caller.tenant, request.prefix(),
                       request.page_token(), size + 1, kind);
  response.set_next_page_token(CutPage(page, size));
  return page;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_LIST_PAGE_H_
