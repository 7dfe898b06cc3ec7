#ifndef REMUL_SERVER_BACKEND_CUDA_CANDIDATES_H_
#define REMUL_SERVER_BACKEND_CUDA_CANDIDATES_H_

// The candidates for one shortlist, in shared memory, as keys: a number in the
// order of the scores, and below it one that falls with the position.

#include "server/backend/cuda/radix_select.h"
#include "server/backend/shortlist_entry.h"

namespace remul::server {

// Unsigned numbers in the order of scores of type T.
template <typename T>
struct ScoreOrder {
  // NOLINTNEXTLINE(google-runtime-int): CUDA's atomics take no other.
  using Rank = std::conditional_t<sizeof(T) == 8, unsigned long long, uint32_t>;
  static constexpr int kBits = 8 * sizeof(T);
  static constexpr Rank kSign = Rank{1} << (kBits - 1);
  static constexpr Rank kAll = kSign | (kSign - 1);

  __device__ static Rank Of(T score) {
    const auto bits = static_cast<Rank>(ToBits(score));
    if (std::is_integral_v<T>) return bits ^ kSign;
    if (IsNan(Widen(score))) return kAll;
    return bits > kSign ? bits ^ kAll : bits | kSign;
  }

  __device__ static T ScoreAt(Rank rank) {
    return FromBits<T>(std::is_integral_v<T> || rank >= kSign ? rank ^ kSign
                                                              : rank ^ kAll);
  }
};

// Whether a score that is `present` beats one that came before it. With &&,
// nvcc would branch for each score.
template <typename Value>
__device__ bool Displaces(Value score, Value earlier, bool present = true) {
  const bool above = !(score <= earlier);
  const bool beatable = !IsNan(earlier);
  return present & above & beatable;
}

// Gives each group of `lanes` neighbours, a power of two, the best of their
// scores. Every lane of the warp must call it.
template <typename Value>
__device__ void JoinBest(Value& best, int& position, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    const Value other = __shfl_xor_sync(kAllLanes, best, distance);
    const int at = __shfl_xor_sync(kAllLanes, position, distance);
    const bool wins = Displaces(other, best);
    const bool loses = Displaces(best, other);
    const bool takes = at < position ? !loses : wins;
    best = takes ? other : best;
    position = takes ? at : position;
  }
}

struct CandidatesSize {
  int k;
  // A power of two above k.
  int capacity;
  // Positions are below 2^position_bits - 1. The list has the first k.
  int position_bits;
};

// All the block's threads make the same calls. A Key has room for the bits of a
// T and of a position.
template <typename T, typename Key>
class Candidates {
 public:
  using Entry = ShortlistEntry<T>;

  // Starts with a sorted `list`, if that is not null.
  __device__ Candidates(const CandidatesSize& size, const Entry* list,
                        Key* keys, int* count)
      : size_(size), keys_(keys), count_(count) {
    if (Thread() == 0) *count_ = 0;
    __syncthreads();
    if (list == nullptr) return;
#pragma unroll 1
    for (int i = Thread(); i < size_.k; i += Threads()) {
      if (const Entry entry = list[i]; !entry.is_filler())
        keys_[atomicAdd(count_, 1)] = KeyOf(entry.score(), i);
    }
    const Entry last = list[size_.k - 1];
    full_ = !last.is_filler();
    worst_ = Order::Of(last.score());
  }

  // Whether k of its scores are known to reach the worst.
  __device__ bool full() const { return full_; }
  __device__ T worst() const { return Order::ScoreAt(worst_); }

  __device__ Key KeyOf(T score, uint32_t position) const {
    return Key{Order::Of(score)} << size_.position_bits |
           (last_position() - position);
  }
  __device__ uint32_t PositionOf(Key key) const {
    return ~static_cast<uint32_t>(key) & last_position();
  }

  // Each thread offers `key_at(bit)` for the bits of its own mask.
  template <typename KeyAt>
  __device__ void Offer(uint32_t mask, KeyAt key_at) {
    while (true) {
      for (; mask != 0; mask &= mask - 1) {
        const Key key = key_at(__ffs(static_cast<int>(mask)) - 1);
        if (key < bound_) continue;
        const int slot = atomicAdd(count_, 1);
        if (slot >= size_.capacity) break;
        keys_[slot] = key;
      }
      if (__syncthreads_or(mask != 0 ? 1 : 0) == 0) return;
      Trim();
    }
  }

  // Keeps only the best k, if there are as many.
  __device__ void Trim() {
    const int count = Count();
    if (count < size_.k) return;
    if (Thread() == 0) *count_ = size_.k;
    bound_ =
        FindBound(keys_, count, size_.k, Order::kBits + size_.position_bits);
    worst_ = KeepFrom<Rank>(bound_, keys_, count, size_.position_bits);
    full_ = true;
  }

  // Gives how many keys there are. The best k come first, in order.
  __device__ int Sort() {
    int count = Count();
    if (count > kWarpLanes && PowerOfTwoFor(count) > PowerOfTwoFor(size_.k)) {
      Trim();
      count = size_.k;
    }
    const int padded = PowerOfTwoFor(count < kWarpLanes ? kWarpLanes : count);
#pragma unroll 1
    for (int i = count + Thread(); i < padded; i += Threads()) keys_[i] = 0;
    __syncthreads();
    // A bitonic sort.
    SortInWarps(padded, 2, kWarpLanes);
    for (int run = 2 * kWarpLanes; run <= padded; run *= 2) {
      for (int gap = run / 2; gap >= kWarpLanes; gap /= 2) {
#pragma unroll 2
        for (int pair = Thread(); pair < padded / 2; pair += Threads()) {
          const int low = 2 * pair - (pair & (gap - 1));
          const Key first = keys_[low];
          const Key second = keys_[low + gap];
          if ((second > first) == ((low & run) == 0)) {
            keys_[low] = second;
            keys_[low + gap] = first;
          }
        }
        __syncthreads();
      }
      SortInWarps(padded, run, run);
    }
    return count;
  }

  __device__ Key operator[](int i) const { return keys_[i]; }

 private:
  using Order = ScoreOrder<T>;
  using Rank = typename Order::Rank;

  __device__ static int PowerOfTwoFor(int count) {
    return 1 << (32 - __clz(count - 1));
  }

  __device__ static Key OfLane(Key key, int distance) {
    if constexpr (sizeof(Key) <= 8) {
      return __shfl_xor_sync(kAllLanes, key, distance);
    } else {
      const Key low =
          __shfl_xor_sync(kAllLanes, static_cast<uint64_t>(key), distance);
      const Key high = __shfl_xor_sync(
          kAllLanes, static_cast<uint64_t>(key >> 64), distance);
      return high << 64 | low;
    }
  }

  __device__ uint32_t last_position() const {
    return ~0U >> (32 - size_.position_bits);
  }

  // After it, the count may change again.
  __device__ int Count() const {
    __syncthreads();
    const int count = *count_;
    __syncthreads();
    return count < size_.capacity ? count : size_.capacity;
  }

  // Those steps of the runs from `first` to `last` whose gaps are under a warp.
  __device__ void SortInWarps(int padded, int first, int last) {
#pragma unroll 1
    for (int i = Thread(); i < padded; i += Threads()) {
      Key key = keys_[i];
      for (int run = first; run <= last; run *= 2) {
#pragma unroll
        for (int gap = kWarpLanes / 2; gap > 0; gap /= 2) {
          if (gap >= run) continue;
          const Key other = OfLane(key, gap);
          if ((other > key) == (((i & gap) == 0) == ((i & run) == 0)))
            key = other;
        }
      }
      keys_[i] = key;
    }
    __syncthreads();
  }

  const CandidatesSize size_;
  Key* const keys_;
  // Of the keys, and of any that found no room.
  int* const count_;
  // No key below it can be among the best.
  Key bound_ = 0;
  Rank worst_ = 0;
  bool full_ = false;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_CANDIDATES_H_
