#ifndef REMUL_CLIENT_LOAD_PROGRAM_CALLS_H_
#define REMUL_CLIENT_LOAD_PROGRAM_CALLS_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "client/load/calls.h"

namespace remul::load {

// Sets the sizes of `work`, which names a stored program.
absl::Status MeasureProgram(const Client& client, Work& work,
                            absl::Duration timeout);

// The calls of such work. A result is right if the same call, made alone, gives
// it again within rounding.
absl::StatusOr<std::unique_ptr<Calls>> MakeProgramCalls(const Client& client,
                                                        const Work& work,
                                                        Calls::Counts counts,
                                                        uint64_t seed,
                                                        absl::Duration timeout);

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_PROGRAM_CALLS_H_
