// A block of threads works on one list at a time. Once the list is full, few
// scores beat its worst, so a scan costs little more than its loads.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>

#include "server/backend/cuda/kernels.h"
#include "server/backend/cuda/pack.h"
#include "server/backend/shortlist_entry.h"

namespace remul::server {

// Room for a block's Pool, sized at the launch.
extern __shared__ uint4 pool_memory[];

namespace {

// A list in shared memory, best first, and after it the candidates that have
// not been merged into it yet. All the block's threads make the same calls.
template <typename T>
class Pool {
 public:
  using Entry = ShortlistEntry<T>;

  // Starts with a sorted `list`, or with fillers if that is null. `capacity` is
  // a power of two above k.
  __device__ Pool(const Entry* list, int k, int capacity, int* shared_count)
      : entries_(reinterpret_cast<Entry*>(pool_memory)),
        count_(shared_count),
        k_(k),
        capacity_(capacity) {
#pragma unroll 1
    for (int i = Thread(); i < k; i += Threads())
      entries_[i] = list == nullptr ? Entry::Filler() : list[i];
    if (Thread() == 0) *count_ = k;
    __syncthreads();
  }

  // Only Merge changes the list.
  __device__ const Entry& operator[](int i) const { return entries_[i]; }
  __device__ const Entry& worst() const { return entries_[k_ - 1]; }

  // Each thread offers `entry_at(bit)` for the bits of its own mask.
  template <typename EntryAt>
  __device__ void Offer(uint32_t mask, EntryAt entry_at) {
    while (true) {
      for (; mask != 0; mask &= mask - 1) {
        const Entry entry = entry_at(__ffs(static_cast<int>(mask)) - 1);
        if (!entry.Beats(worst())) continue;
        const int slot = atomicAdd(count_, 1);
        if (slot >= capacity_) break;
        entries_[slot] = entry;
      }
      if (__syncthreads_or(mask != 0) == 0) return;
      Merge();
    }
  }

  // Takes the candidates into the list, by a bitonic sort.
  __device__ void Merge() {
    const int count = *count_ < capacity_ ? *count_ : capacity_;
    __syncthreads();
    if (count == k_) return;
    int size = 2;
    while (size < count) size *= 2;
#pragma unroll 1
    for (int i = count + Thread(); i < size; i += Threads())
      entries_[i] = Entry::Filler();
    if (Thread() == 0) *count_ = k_;
    __syncthreads();
    for (int run = 2; run <= size; run *= 2) {
      for (int gap = run / 2; gap > 0; gap /= 2) {
#pragma unroll 1
        for (int pair = Thread(); pair < size / 2; pair += Threads()) {
          const int low = 2 * pair - (pair & (gap - 1));
          const Entry first = entries_[low];
          const Entry second = entries_[low + gap];
          if (second.Beats(first) == ((low & run) == 0)) {
            entries_[low] = second;
            entries_[low + gap] = first;
          }
        }
        __syncthreads();
      }
    }
  }

 private:
  Entry* entries_;
  // Of the list and its candidates, and of any that found no room.
  int* count_;
  int k_;
  int capacity_;
};

// Returns a value that the `own` of at least k threads reaches: the least of
// the maxima of `groups` groups, a power of two from k to the number of
// threads.
template <typename Value>
__device__ Value ReachedByK(Value own, int groups) {
  __shared__ Value values[kThreads];
  values[Thread()] = own;
  __syncthreads();
  for (int half = Threads() / 2; half > 0; half /= 2) {
    if (Thread() < half) {
      const Value other = values[Thread() + half];
      if ((other > own) == (half >= groups)) own = other;
      values[Thread()] = own;
    }
    __syncthreads();
  }
  return values[0];
}

// One thread's share of a tile, which is the scores that a block loads at once.
// Masks have a bit for each of them.
template <typename T>
class Share {
 public:
  using Value = Widened<T>;
  static constexpr int kLanes = 16 / sizeof(T);
  static constexpr int kPacks = sizeof(T) == 1 ? 2 : 4;
  static constexpr int kScores = kLanes * kPacks;

  // Reads the tile's scores from `begin` to `end`. With a stride of 1, `tile`
  // is aligned to a pack.
  __device__ Share(const T* tile, int64_t stride, int begin, int end) {
    if (stride == 1 && end - begin == Threads() * kScores) {
#pragma unroll
      for (int i = 0; i < kPacks; ++i)
        packs_[i] =
            *reinterpret_cast<const Scores*>(tile + PositionOf(i * kLanes));
      present_ = ~0U >> (32 - kScores);
      return;
    }
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int first = PositionOf(i * kLanes);
      const uint32_t mask =
          FirstLanes(end - first, kLanes) & ~FirstLanes(begin - first, kLanes);
      present_ |= mask << (i * kLanes);
      packs_[i] = stride == 1 && mask == (1U << kLanes) - 1
                      ? *reinterpret_cast<const Scores*>(tile + first)
                      : Scores::Gather(tile + first * stride, stride, mask);
    }
  }

  // Where in the tile the score of a bit lies.
  __device__ static int PositionOf(int bit) {
    return (bit / kLanes * Threads() + Thread()) * kLanes + bit % kLanes;
  }

  __device__ uint32_t present() const { return present_; }

  template <typename Test>
  __device__ uint32_t Where(Test test) const {
    uint32_t mask = 0;
#pragma unroll
    for (int bit = 0; bit < kScores; ++bit) {
      if (test(At(bit))) mask |= 1U << bit;
    }
    return mask & present_;
  }

  // Counts NaN as the lowest.
  __device__ Value Largest() const {
    Value largest = Widen(ShortlistEntry<T>::Filler().score());
#pragma unroll
    for (int bit = 0; bit < kScores; ++bit) {
      if ((present_ >> bit & 1) != 0 && At(bit) > largest) largest = At(bit);
    }
    return largest;
  }

 private:
  using Scores = Pack<T, kLanes>;

  __device__ Value At(int bit) const {
    return Widen(packs_[bit / kLanes].Get(bit % kLanes));
  }

  Scores packs_[kPacks];
  uint32_t present_ = 0;
};

// What both kernels know of the lists.
struct Layout {
  Shortlists lists;
  int64_t batches;
  int64_t rows;
  // k, rounded up to a power of two.
  int groups;
  int capacity;
};

template <typename T>
struct SelectArgs {
  Layout layout;
  Elements<const T> scores;
  int64_t cols;
  // Columns for each list.
  int64_t segment;
  int64_t first_index;
};

// Offers the `count` scores at `scores`, whose indices start at `first_index`.
// Those in the pool are all lower.
template <typename T>
__device__ void Scan(const T* scores, int64_t stride, int64_t count,
                     int64_t first_index, int groups, Pool<T>& pool) {
  using Value = Widened<T>;
  const int tile_size = Threads() * Share<T>::kScores;
  const auto skew = static_cast<int64_t>(
      stride == 1 ? reinterpret_cast<uintptr_t>(scores) % 16 / sizeof(T) : 0);
  for (int64_t start = -skew; start < count; start += tile_size) {
    const T* tile = scores + start * stride;
    const Share<T> share(tile, stride, start < 0 ? static_cast<int>(skew) : 0,
                         count - start < tile_size
                             ? static_cast<int>(count - start)
                             : tile_size);
    const bool full = !pool.worst().is_filler();
    const Value worst = Widen(pool.worst().score());
    if (IsNan(worst)) return;
    uint32_t mask = full ? share.Where([&](Value x) { return !(x <= worst); })
                         : share.present();
    // At the start, and where scores rise, the tile itself gives a bound.
    if (__syncthreads_and(mask != 0) != 0 && groups <= Threads()) {
      const Value bound = ReachedByK(share.Largest(), groups);
      mask &= share.Where([&](Value x) { return !(x < bound); });
    }
    // Registers cannot be indexed, so the few that pass are read again.
    pool.Offer(mask, [&](int bit) {
      const int position = Share<T>::PositionOf(bit);
      return ShortlistEntry<T>{ToBits(tile[position * stride]),
                               first_index + start + position};
    });
    if (!full) pool.Merge();
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 4)
    Select(const SelectArgs<T> args) {
  __shared__ int pool_count;
  const Layout& layout = args.layout;
  const int k = layout.lists.k;
  const int64_t items = layout.batches * layout.rows * layout.lists.lists;
  for (int64_t item = blockIdx.x; item < items; item += gridDim.x) {
    int64_t batch = item;
    const int64_t part = Peel(batch, layout.lists.lists);
    const int64_t row = Peel(batch, layout.rows);
    ShortlistEntry<T>* list = EntriesOf<T>(layout.lists, batch, row) + part * k;
    Pool<T> pool(args.first_index == 0 ? nullptr : list, k, layout.capacity,
                 &pool_count);
    const int64_t begin = part * args.segment;
    const int64_t left = args.cols - begin;
    if (left > 0) {
      Scan(args.scores.At(batch, row, begin), args.scores.col,
           left < args.segment ? left : args.segment, args.first_index + begin,
           layout.groups, pool);
    }
    pool.Merge();
#pragma unroll 1
    for (int i = Thread(); i < k; i += Threads()) list[i] = pool[i];
    __syncthreads();
  }
}

template <typename T>
struct RankArgs {
  Layout layout;
  Elements<T> values;
  Elements<int64_t> indices;
};

template <typename T>
__global__ void __launch_bounds__(kThreads) Rank(const RankArgs<T> args) {
  __shared__ int pool_count;
  const Layout& layout = args.layout;
  const int k = layout.lists.k;
  const int64_t others = layout.lists.lists - 1;
  for (int64_t item = blockIdx.x; item < layout.batches * layout.rows;
       item += gridDim.x) {
    int64_t batch = item;
    const int64_t row = Peel(batch, layout.rows);
    const ShortlistEntry<T>* lists = EntriesOf<T>(layout.lists, batch, row);
    Pool<T> pool(lists, k, layout.capacity, &pool_count);
    // The other lists' best come first, after which few of the rest pass.
    for (int64_t start = 0; start < others * k; start += Threads()) {
      pool.Offer(start + Thread() < others * k ? 1 : 0, [&](int /*bit*/) {
        int64_t place = start + Thread();
        const int64_t list = 1 + Peel(place, others);
        return lists[list * k + place];
      });
    }
    pool.Merge();
#pragma unroll 1
    for (int i = Thread(); i < k; i += Threads()) {
      *args.values.At(batch, row, i) = pool[i].score();
      *args.indices.At(batch, row, i) = pool[i].index;
    }
    __syncthreads();
  }
}

Layout LayoutOf(const Shortlists& lists, const MatrixBatch& matrices) {
  const auto groups = static_cast<int>(std::bit_ceil<unsigned>(lists.k));
  return {lists, matrices.size[kBatch], matrices.size[kRows], groups,
          std::clamp(8 * groups, 256, 2 * Shortlists::kMostEntries)};
}

// Runs a block for each of `items`, with about `threads` threads.
template <typename Args>
cudaError_t LaunchPools(void (*kernel)(Args), const Args& args, int64_t items,
                        int64_t threads, cudaStream_t stream) {
  constexpr int64_t kMostBlocks = 1 << 16;
  return Launch(
      kernel, args, dim3(std::min(items, kMostBlocks)),
      dim3(std::bit_ceil<uint64_t>(std::clamp<int64_t>(threads, 32, kThreads))),
      stream, args.layout.capacity * Shortlists::kEntryBytes);
}

template <typename T>
cudaError_t LaunchSelectOf(const Selection& selection, cudaStream_t stream) {
  const Layout layout = LayoutOf(selection.lists, selection.scores);
  const int64_t cols = selection.scores.size[kCols];
  const int64_t segment =
      DivideUp(DivideUp(cols, layout.lists.lists), Share<T>::kLanes) *
      Share<T>::kLanes;
  return LaunchPools(
      Select<T>,
      {layout, Elements<const T>(selection.scores), cols, segment,
       selection.first_index},
      layout.batches * layout.rows * layout.lists.lists,
      std::max<int64_t>(segment / Share<T>::kScores, layout.groups), stream);
}

template <typename T>
cudaError_t LaunchRankOf(const Ranking& ranking, cudaStream_t stream) {
  const Layout layout = LayoutOf(ranking.lists, ranking.values);
  return LaunchPools(
      Rank<T>,
      {layout, Elements<T>(ranking.values), Elements<int64_t>(ranking.indices)},
      layout.batches * layout.rows,
      int64_t{layout.lists.k} * layout.lists.lists, stream);
}

}  // namespace

cudaError_t LaunchSelect(const Selection& selection, cudaStream_t stream) {
  return WithScoreType<__half, __nv_bfloat16>(
      selection.scores.dtype, [&](auto type) {
        return LaunchSelectOf<decltype(type)>(selection, stream);
      });
}

cudaError_t LaunchRank(const Ranking& ranking, cudaStream_t stream) {
  return WithScoreType<__half, __nv_bfloat16>(
      ranking.values.dtype,
      [&](auto type) { return LaunchRankOf<decltype(type)>(ranking, stream); });
}

}  // namespace remul::server
