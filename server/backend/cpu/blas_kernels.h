#ifndef REMUL_SERVER_BACKEND_CPU_BLAS_KERNELS_H_
#define REMUL_SERVER_BACKEND_CPU_BLAS_KERNELS_H_

namespace remul::server {

// On a processor that is newer than itself, OpenBLAS falls back to SSE3. This
// gives it AVX2 there, unless $OPENBLAS_CORETYPE has chosen. It may set that
// variable, so it is due at the start of main.
void ChooseBlasKernels();

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_BLAS_KERNELS_H_
