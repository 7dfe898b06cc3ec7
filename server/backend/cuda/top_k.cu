// A block of threads works on one list at a time, or for k = 1 a warp or less.
// Once the list is full, few scores beat its worst, so a scan costs little more
// than its loads.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>

#include "server/backend/cuda/candidates.h"
#include "server/backend/cuda/kernels.h"
#include "server/backend/cuda/pack.h"

namespace remul::server {

// Room for a block's Candidates, sized at the launch.
extern __shared__ uint4 candidate_memory[];

namespace {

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
      const Value score = (present_ >> bit & 1) != 0 ? At(bit) : largest;
      largest = score > largest ? score : largest;
    }
    return largest;
  }

  // The bit of the first of its best scores, if that beats `best`; else -1.
  __device__ int Improve(Value& best) const {
    int found = -1;
#pragma unroll
    for (int bit = 0; bit < kScores; ++bit) {
      const Value score = At(bit);
      const bool takes = Displaces(score, best, (present_ >> bit & 1) != 0);
      best = takes ? score : best;
      found = takes ? bit : found;
    }
    return found;
  }

 private:
  using Scores = Pack<T, kLanes>;

  __device__ Value At(int bit) const {
    return Widen(packs_[bit / kLanes].Get(bit % kLanes));
  }

  Scores packs_[kPacks];
  uint32_t present_ = 0;
};

template <typename T>
struct SelectArgs {
  Shortlists lists;
  Elements<const T> scores;
  // The lists of all rows.
  int64_t items;
  int64_t rows;
  int64_t cols;
  // Columns for each list.
  int segment;
  int64_t first_index;
  // k, rounded up to a power of two.
  int groups;
  CandidatesSize candidates;
};

// One list, and the scores that it gets.
template <typename T>
struct Segment {
  __device__ Segment(const SelectArgs<T>& args, int64_t item)
      : stride(args.scores.col) {
    const int64_t part = Peel(item, args.lists.lists);
    const int64_t row = Peel(item, args.rows);
    const int64_t begin = part * args.segment;
    const int64_t left = args.cols - begin;
    list = EntriesOf<T>(args.lists, item, row) + part * args.lists.k;
    scores = args.scores.At(item, row, begin);
    first_index = args.first_index + begin;
    count = left < args.segment ? static_cast<int>(left) : args.segment;
  }

  // Where the first tile starts, so that all are aligned.
  __device__ int start() const {
    const auto skew = reinterpret_cast<uintptr_t>(scores) % 16 / sizeof(T);
    return stride == 1 && count > 0 ? -static_cast<int>(skew) : 0;
  }
  __device__ static int tile_size() { return Threads() * Share<T>::kScores; }
  __device__ Share<T> Load(int at) const {
    return Share<T>(scores + at * stride, stride, at < 0 ? -at : 0,
                    count - at < tile_size() ? count - at : tile_size());
  }
  __device__ ShortlistEntry<T> EntryAt(int position) const {
    return {ToBits(scores[position * stride]), first_index + position};
  }

  ShortlistEntry<T>* list;
  const T* scores;
  int64_t stride;
  int64_t first_index;
  // May be 0 or less.
  int count;
};

// Offers the segment's scores, at positions from k on.
template <typename T, typename Key>
__device__ void Scan(const SelectArgs<T>& args, const Segment<T>& segment,
                     Candidates<T, Key>& candidates) {
  using Value = Widened<T>;
  for (int at = segment.start(); at < segment.count;
       at += segment.tile_size()) {
    const Share<T> share = segment.Load(at);
    if (at > 0 && !candidates.full()) candidates.Trim();
    const Value worst = Widen(candidates.worst());
    if (candidates.full() && IsNan(worst)) return;
    uint32_t mask = candidates.full()
                        ? share.Where([&](Value x) { return !(x <= worst); })
                        : share.present();
    const int offering = __syncthreads_count(mask != 0 ? 1 : 0);
    if (offering == 0) continue;
    // At the start, and where scores rise, the tile itself gives a bound.
    if (2 * offering > Threads() && args.groups <= offering) {
      const Value bound = ReachedByK(share.Largest(), args.groups);
      mask &= share.Where([&](Value x) { return !(x < bound); });
    }
    // Registers cannot be indexed, so the few that pass are read again.
    candidates.Offer(mask, [&](int bit) {
      const int position = at + Share<T>::PositionOf(bit);
      return candidates.KeyOf(segment.scores[position * segment.stride],
                              args.lists.k + position);
    });
  }
}

template <typename T, typename Key>
__global__ void __launch_bounds__(kThreads, 4)
    Select(const __grid_constant__ SelectArgs<T> args) {
  __shared__ int candidate_count;
  const int k = args.lists.k;
  for (int64_t item = blockIdx.x; item < args.items; item += gridDim.x) {
    const Segment<T> segment(args, item);
    Candidates<T, Key> candidates(
        args.candidates, args.first_index == 0 ? nullptr : segment.list,
        reinterpret_cast<Key*>(candidate_memory), &candidate_count);
    Scan(args, segment, candidates);
    const int count = candidates.Sort();
    // Old entries only move towards the end, so that is written first.
    for (int i = (k - 1) / Threads() * Threads() + Thread(); i >= 0;
         i -= Threads()) {
      ShortlistEntry<T> entry = ShortlistEntry<T>::Filler();
      if (i < k && i < count) {
        const auto position =
            static_cast<int>(candidates.PositionOf(candidates[i]));
        entry = position < k ? segment.list[position]
                             : segment.EntryAt(position - k);
      }
      __syncthreads();
      if (i < k) segment.list[i] = entry;
    }
  }
}

// For k = 1. The threads along x, a warp or less, take one list.
template <typename T>
__global__ void __launch_bounds__(kThreads, 4)
    SelectBest(const __grid_constant__ SelectArgs<T> args) {
  using Value = Widened<T>;
  const int64_t item = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const bool spare = item >= args.items;
  const Segment<T> segment(args, spare ? 0 : item);
  // If no score beats this, the first is as good as any.
  Value best = Widen(ShortlistEntry<T>::Filler().score());
  int position = 0;
  for (int at = segment.start(); !spare && at < segment.count;
       at += segment.tile_size()) {
    const int bit = segment.Load(at).Improve(best);
    if (bit >= 0) position = at + Share<T>::PositionOf(bit);
  }
  JoinBest(best, position, Threads());
  if (spare || Thread() != 0) return;
  const ShortlistEntry<T> entry = segment.count > 0
                                      ? segment.EntryAt(position)
                                      : ShortlistEntry<T>::Filler();
  if (args.first_index == 0 || entry.Beats(*segment.list))
    *segment.list = entry;
}

template <typename T>
struct RankArgs {
  __device__ void Write(int64_t batch, int64_t row, int64_t place) const {
    const ShortlistEntry<T> entry = EntriesOf<T>(lists, batch, row)[place];
    *values.At(batch, row, place) = entry.score();
    *indices.At(batch, row, place) = entry.index;
  }

  Shortlists lists;
  int64_t batches;
  int64_t rows;
  Elements<T> values;
  Elements<int64_t> indices;
};

// For rows of one list. A thread takes an entry.
template <typename T>
__global__ void __launch_bounds__(kThreads) RankOne(const RankArgs<T> args) {
  int64_t batch = int64_t{blockIdx.x} * kThreads + Thread();
  const int64_t place = Peel(batch, args.lists.k);
  const int64_t row = Peel(batch, args.rows);
  if (batch < args.batches) args.Write(batch, row, place);
}

// What would be at `place` if two lists that are longer than that were merged.
template <typename Entry>
__device__ Entry MergedAt(const Entry* first, const Entry* second, int place) {
  // How many entries of the first come before it.
  int low = 0;
  for (int high = place; low < high;) {
    const int middle = (low + high) / 2;
    if (second[place - 1 - middle].Beats(first[middle])) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  const Entry ours = first[low];
  const Entry theirs = second[place - low];
  return theirs.Beats(ours) ? theirs : ours;
}

// A block, of k threads or more, merges a row's lists in pairs into the first.
template <typename T>
__global__ void __launch_bounds__(Shortlists::kMostEntries)
    RankMany(const RankArgs<T> args) {
  const int64_t k = args.lists.k;
  int64_t batch = blockIdx.x;
  const int64_t row = Peel(batch, args.rows);
  ShortlistEntry<T>* const lists = EntriesOf<T>(args.lists, batch, row);
  const int at_once = Threads() / args.lists.k;
  const int own_pair = Thread() / args.lists.k;
  const int place = Thread() % args.lists.k;
  for (int left = args.lists.lists; left > 1; left -= left / 2) {
    const int pairs = left / 2;
    for (int first = 0; first < pairs; first += at_once) {
      const bool works = own_pair < at_once && first + own_pair < pairs;
      ShortlistEntry<T>* const list = lists + (first + own_pair) * k;
      ShortlistEntry<T> entry{};
      if (works) entry = MergedAt(list, list + (left - pairs) * k, place);
      __syncthreads();
      if (works) list[place] = entry;
    }
    __syncthreads();
  }
  if (Thread() < k) args.Write(batch, row, Thread());
}

unsigned PowerOfTwoWithin(int64_t wanted, int least, int most) {
  return std::bit_ceil<unsigned>(std::clamp<int64_t>(wanted, least, most));
}

template <typename Key, typename T>
cudaError_t LaunchSelectBy(SelectArgs<T> args, unsigned threads,
                           cudaStream_t stream) {
  constexpr int64_t kMostBlocks = 1 << 16;
  constexpr int kMostKeys = (32 << 10) / sizeof(Key);
  const int capacity = std::min(
      std::max(4 * args.groups, 8 * static_cast<int>(threads)), kMostKeys);
  args.candidates.capacity = capacity;
  return Launch(Select<T, Key>, args, dim3(std::min(args.items, kMostBlocks)),
                dim3(threads), stream, capacity * sizeof(Key));
}

template <typename T>
cudaError_t LaunchSelectOf(const Selection& selection, cudaStream_t stream) {
  const Shortlists& lists = selection.lists;
  const auto [batches, rows, cols] = selection.scores.size;
  const int64_t segment =
      DivideUp(DivideUp(cols, lists.lists), Share<T>::kLanes) *
      Share<T>::kLanes;
  if (segment > 1 << 30) return cudaErrorInvalidValue;
  const int64_t shares = DivideUp(segment, Share<T>::kScores);
  SelectArgs<T> args{
      .lists = lists,
      .scores = Elements<const T>(selection.scores),
      .items = batches * rows * lists.lists,
      .rows = rows,
      .cols = cols,
      .segment = static_cast<int>(segment),
      .first_index = selection.first_index,
      .groups = static_cast<int>(std::bit_ceil<unsigned>(lists.k))};
  if (lists.k == 1) {
    const unsigned lanes = PowerOfTwoWithin(shares / 6, 2, kWarpLanes);
    return Launch(SelectBest<T>, args,
                  dim3(DivideUp(args.items, kThreads / lanes)),
                  dim3(lanes, kThreads / lanes), stream);
  }
  const int position_bits = std::bit_width<uint64_t>(lists.k + segment);
  args.candidates.k = lists.k;
  args.candidates.position_bits = position_bits;
  const unsigned threads = PowerOfTwoWithin(
      std::max<int64_t>(shares, args.groups / 2), kWarpLanes, kThreads);
  if constexpr (sizeof(T) < 4) {
    if (ScoreOrder<T>::kBits + position_bits <= 32)
      return LaunchSelectBy<uint32_t>(args, threads, stream);
  }
  using Key = std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>;
  return LaunchSelectBy<Key>(args, threads, stream);
}

template <typename T>
cudaError_t LaunchRankOf(const Ranking& ranking, cudaStream_t stream) {
  const Shortlists& lists = ranking.lists;
  const auto [batches, rows, k] = ranking.values.size;
  const RankArgs<T> args{lists, batches, rows, Elements<T>(ranking.values),
                         Elements<int64_t>(ranking.indices)};
  if (lists.lists == 1) {
    return Launch(RankOne<T>, args,
                  dim3(DivideUp(batches * rows * k, kThreads)), dim3(kThreads),
                  stream);
  }
  const unsigned threads = PowerOfTwoWithin(lists.lists / 2 * k, kWarpLanes,
                                            Shortlists::kMostEntries);
  return Launch(RankMany<T>, args, dim3(batches * rows), dim3(threads), stream);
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
