#ifndef REMUL_SERVER_JOB_COST_H_
#define REMUL_SERVER_JOB_COST_H_

#include <cstdint>

namespace remul::server {

// What work takes of a device, as far as its shapes tell.
struct Cost {
  // The part that jobs which merge pay only once.
  double shared_seconds() const { return seconds - marginal_seconds; }

  // Device time, with all passes and launches.
  double seconds = 0;
  // The same if the values are as unfavourable as they can be.
  double worst_seconds = 0;
  // The part of `seconds` that it adds to a run which it joins.
  double marginal_seconds = 0;
  double flops = 0;
  // Read from host memory, and written there.
  double bytes_in = 0;
  double bytes_out = 0;
  // It must not run on the express track, however small it is.
  bool bulk_only = false;
  // Equal for work of about the same kind and shape, whose estimates are
  // therefore wrong by about the same factor.
  uint64_t signature = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_COST_H_
