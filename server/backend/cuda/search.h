#ifndef REMUL_SERVER_BACKEND_CUDA_SEARCH_H_
#define REMUL_SERVER_BACKEND_CUDA_SEARCH_H_

#include <cuda_runtime_api.h>

#include "server/backend/search_operations.h"

namespace remul::server {

// search_scan.cu. Adds the step's rows to the candidates. It reads them once if
// all queries fit in shared memory.
cudaError_t LaunchScan(const SearchStep& step, cudaStream_t stream);
// search_trim.cu. The rest of the step.
cudaError_t LaunchTrim(const SearchStep& step, cudaStream_t stream);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_SEARCH_H_
