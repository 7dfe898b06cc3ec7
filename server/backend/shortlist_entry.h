#ifndef REMUL_SERVER_BACKEND_SHORTLIST_ENTRY_H_
#define REMUL_SERVER_BACKEND_SHORTLIST_ENTRY_H_

// The entries of Shortlists and their order, for host and GPU code alike.

#include "server/backend/numbers.h"
#include "server/backend/operations.h"

namespace remul::server {

// T is the type of the scores.
template <typename T>
struct alignas(Shortlists::kEntryBytes) ShortlistEntry {
  // Fills a list that has had too few scores. Every score is better.
  REMUL_HOST_DEVICE static ShortlistEntry Filler() {
    if constexpr (std::is_integral_v<T>) {
      return {uint64_t{1} << (8 * sizeof(T) - 1), INT64_MAX};
    } else {
      return {ToBits(static_cast<T>(-INFINITY)), INT64_MAX};
    }
  }

  REMUL_HOST_DEVICE bool is_filler() const { return index == INT64_MAX; }
  REMUL_HOST_DEVICE T score() const { return FromBits<T>(bits); }

  REMUL_HOST_DEVICE bool Beats(const ShortlistEntry& other) const {
    const Widened<T> ours = Widen(score());
    const Widened<T> theirs = Widen(other.score());
    if (IsNan(ours) != IsNan(theirs)) return IsNan(ours);
    return ours > theirs || (!(ours < theirs) && index < other.index);
  }

  uint64_t bits;
  int64_t index;
};

// The first entry of a row's first list.
template <typename T>
REMUL_HOST_DEVICE ShortlistEntry<T>* EntriesOf(const Shortlists& lists,
                                               int64_t batch, int64_t row) {
  static_assert(sizeof(ShortlistEntry<T>) == Shortlists::kEntryBytes);
  return reinterpret_cast<ShortlistEntry<T>*>(lists.data) +
         (batch * lists.batch_rows + row) * lists.lists * lists.k;
}

// Calls `visit` with a value of the C++ type of scores of `dtype`.
template <typename Half, typename BFloat16, typename Visit>
auto WithScoreType(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kF16:
      return visit(Half());
    case DType::kBF16:
      return visit(BFloat16());
    case DType::kF64:
      return visit(0.0);
    case DType::kI8:
      return visit(int8_t{0});
    case DType::kI32:
      return visit(int32_t{0});
    default:
      return visit(0.0F);
  }
}

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_SHORTLIST_ENTRY_H_
