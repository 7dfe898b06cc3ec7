#ifndef REMUL_SERVER_BACKEND_CUDA_RADIX_SELECT_H_
#define REMUL_SERVER_BACKEND_CUDA_RADIX_SELECT_H_

// Finds the largest k of many unsigned keys, which all differ and are not 0.
// All threads of a block make each call, after the keys have become visible.

#include "server/backend/cuda/launch.h"

namespace remul::server {

// A number that exactly k of the keys reach. It is found by its bytes, from the
// highest of `bits` down.
template <typename Key>
__device__ Key FindBound(const Key* keys, uint32_t count, uint32_t k,
                         int bits) {
  constexpr int kBins = 256;
  __shared__ uint32_t bins[kBins];
  __shared__ uint32_t found_bin;
  __shared__ uint32_t wanted_of_bin;
  __shared__ bool whole_bin;
  Key prefix = 0;
  do {
    const int width = bits < 8 ? bits : 8;
    bits -= width;
#pragma unroll 1
    for (int i = Thread(); i < kBins; i += Threads()) bins[i] = 0;
    __syncthreads();
#pragma unroll 4
    for (uint32_t i = Thread(); i < count; i += Threads()) {
      const Key head = keys[i] >> bits;
      if (head >> width == prefix)
        atomicAdd(&bins[static_cast<uint32_t>(head) & ((1U << width) - 1)], 1U);
    }
    __syncthreads();
    if (Thread() < kWarpLanes) {
      constexpr int kLaneBins = kBins / kWarpLanes;
      const int top = kBins - 1 - kLaneBins * Thread();
      uint32_t own[kLaneBins];
      uint32_t sum = 0;
#pragma unroll
      for (int i = 0; i < kLaneBins; ++i) sum += own[i] = bins[top - i];
      uint32_t above = sum;
      for (int distance = 1; distance < kWarpLanes; distance *= 2) {
        const uint32_t more = __shfl_up_sync(kAllLanes, above, distance);
        if (Thread() >= distance) above += more;
      }
      above -= sum;
#pragma unroll
      for (int i = 0; i < kLaneBins; above += own[i++]) {
        if (above >= k || above + own[i] < k) continue;
        found_bin = top - i;
        wanted_of_bin = k - above;
        whole_bin = k - above == own[i];
      }
    }
    __syncthreads();
    prefix = prefix << width | found_bin;
    k = wanted_of_bin;
  } while (!whole_bin && bits > 0);
  return prefix << bits;
}

// Moves the keys that reach `bound` to the front, in any order. Gives the least
// of them without its `low_bits`, which must leave no more than a High.
template <typename High, typename Key>
__device__ High KeepFrom(Key bound, Key* keys, uint32_t count, int low_bits) {
  constexpr int kAtOnce = 4;
  __shared__ uint32_t kept;
  __shared__ High least;
  High own_least = ~High{0};
  if (Thread() == 0) {
    kept = 0;
    least = own_least;
  }
  for (uint32_t first = 0; first < count; first += kAtOnce * Threads()) {
    Key own[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const uint32_t index = first + i * Threads() + Thread();
      own[i] = index < count ? keys[index] : 0;
    }
    // From here on, only what has been read is overwritten.
    __syncthreads();
#pragma unroll
    for (const Key key : own) {
      if (key == 0 || key < bound) continue;
      keys[atomicAdd(&kept, 1U)] = key;
      const auto high = static_cast<High>(key >> low_bits);
      if (high < own_least) own_least = high;
    }
  }
  if (own_least != ~High{0}) atomicMin(&least, own_least);
  __syncthreads();
  return least;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_RADIX_SELECT_H_
