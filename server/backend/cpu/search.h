#ifndef REMUL_SERVER_BACKEND_CPU_SEARCH_H_
#define REMUL_SERVER_BACKEND_CPU_SEARCH_H_

#include "server/backend/search_operations.h"

namespace remul::server {

// Carries out the step at once. A long one uses as many threads as OpenBLAS.
void HostSearch(const SearchStep& step);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_SEARCH_H_
