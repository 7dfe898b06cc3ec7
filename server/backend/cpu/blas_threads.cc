#include "server/backend/cpu/blas_threads.h"

#include <cblas.h>

#include <cstdlib>

#include "common/cores.h"

namespace remul::server {

void LimitBlasThreads() {
  const char* chosen = std::getenv("OPENBLAS_NUM_THREADS");
  if (chosen != nullptr && *chosen != '\0') return;
  if (const int cores = UsableCores(); cores < openblas_get_num_threads())
    openblas_set_num_threads(cores);
}

}  // namespace remul::server
