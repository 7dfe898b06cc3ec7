#ifndef REMUL_SERVER_BACKEND_CPU_BLAS_THREADS_H_
#define REMUL_SERVER_BACKEND_CPU_BLAS_THREADS_H_

namespace remul::server {

// OpenBLAS knows of no cgroup. This lowers its threads to the usable cores,
// unless $OPENBLAS_NUM_THREADS has set them. Due before a device is opened.
void LimitBlasThreads();

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_BLAS_THREADS_H_
