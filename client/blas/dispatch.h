#ifndef REMUL_CLIENT_BLAS_DISPATCH_H_
#define REMUL_CLIENT_BLAS_DISPATCH_H_

// The preloaded library's choice between the program's BLAS and the client.

#include <atomic>

#include "client/blas/call.h"

namespace remul::blas {

// A call of fewer operations needs no Dispatch.
extern __attribute__((visibility("hidden"))) std::atomic<double> dispatch_flops;

// Sends `call`, or else calls `run_own(context)`, and logs which.
void Dispatch(const Call& call, const OwnBlas& own,
              void (*run_own)(const void*), const void* context);

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_DISPATCH_H_
