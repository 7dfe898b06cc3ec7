#ifndef REMUL_SERVER_BACKEND_CPU_KERNELS_H_
#define REMUL_SERVER_BACKEND_CPU_KERNELS_H_

// The device operations, carried out at once in host memory.

#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/backend/operations.h"

namespace remul::server {

void HostTransfer(const PitchedCopy& copy);
void HostRepack(const StridedCopy& copy);
void HostCombine(const Combination& combination);
// These use the first list of each row alone.
void HostSelect(const Selection& selection);
void HostRank(const Ranking& ranking);

// Held while a call uses OpenBLAS's threads, which serve one at a time.
absl::Mutex& BlasThreadsMutex();

// Multiplies by OpenBLAS. Narrower types are widened to f32 block by block, in
// `workspace`, which grows to 48 MiB at most. It adds no bias and applies no
// activation. An `urgent` product that is small does not wait for OpenBLAS's
// threads: while they are busy it runs on this one, and may round otherwise.
void HostGemm(const GemmShape& shape, const GemmArgs& args,
              std::vector<float>& workspace, bool urgent = false);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_KERNELS_H_
