#include "server/backend/cpu/blas_kernels.h"

#include <cblas.h>

#include <cstdlib>
#include <string_view>

#include "server/backend/cpu/simd.h"

// An OpenBLAS that is built for many processors exports these, but no header of
// it declares them.
extern "C" [[gnu::weak]] void gotoblas_dynamic_quit();
extern "C" [[gnu::weak]] void gotoblas_dynamic_init();

namespace remul::server {

void ChooseBlasKernels() {
#ifdef __x86_64__
  if (gotoblas_dynamic_init == nullptr ||
      std::string_view(openblas_get_corename()) != "Prescott" || !HasAvx2())
    return;
  // Not AVX-512, whose kernels have given wrong results in several releases.
  setenv("OPENBLAS_CORETYPE", "Haswell", /*replace=*/0);
  gotoblas_dynamic_quit();
  gotoblas_dynamic_init();
#endif
}

}  // namespace remul::server
