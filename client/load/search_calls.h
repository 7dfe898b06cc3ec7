#ifndef REMUL_CLIENT_LOAD_SEARCH_CALLS_H_
#define REMUL_CLIENT_LOAD_SEARCH_CALLS_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "client/load/calls.h"

namespace remul::load {

// Sets the sizes of `work`, which names an index.
absl::Status MeasureSearch(const Client& client, Work& work,
                           absl::Duration timeout);

// The calls of such work. A result is right if each of its scores is that of
// the row which it names, and the same call, made alone, finds none better.
absl::StatusOr<std::unique_ptr<Calls>> MakeSearchCalls(const Client& client,
                                                       const Work& work,
                                                       Calls::Counts counts,
                                                       uint64_t seed,
                                                       absl::Duration timeout);

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_SEARCH_CALLS_H_
