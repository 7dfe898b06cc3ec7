#ifndef REMUL_CLIENT_CPP_REQUEST_SIGNATURE_H_
#define REMUL_CLIENT_CPP_REQUEST_SIGNATURE_H_

#include <algorithm>
#include <array>
#include <bit>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/strings/string_view.h"
#include "client/cpp/base/process.h"
#include "remul/view.h"

namespace remul::internal {

// All the arguments of a call that decide its request, as a key to find its
// prepared call by.
// The addresses of host arrays are listed beside the key, which says only which
// of them are equal.
class Signature {
 public:
  void AddNumber(int64_t number) {
    if (size_ < words_.size()) words_[size_] = number;
    ++size_;
  }
  void AddFactor(std::complex<double> factor) {
    AddNumber(std::bit_cast<int64_t>(factor.real()));
    AddNumber(std::bit_cast<int64_t>(factor.imag()));
  }
  template <typename List>
  void AddList(const List& list) {
    AddNumber(std::ssize(list));
    for (const auto number : list) AddNumber(number);
  }
  template <bool kMutable>
  void AddArray(const BasicView<kMutable>& view) {
    const std::byte* const data = view.data();
    if (!view.geometry().status().ok() || data == nullptr ||
        (kMutable && SharedRange::IsInherited(data)))
      return Spoil();
    AddNumber(static_cast<int64_t>(view.dtype()));
    AddNumber(IndexOf(data));
    AddList(view.shape());
    AddList(view.strides());
    arrays_.push_back(data);
  }
  // Marks a call that is never to be prepared.
  void Spoil() { size_ = words_.size() + 1; }

  // Empty if the call has no signature, or a spoilt or overlong one.
  absl::string_view key() const {
    return {reinterpret_cast<const char*>(words_.data()),
            size_ <= words_.size() ? size_ * sizeof(int64_t) : 0};
  }
  std::span<const std::byte* const> arrays() const { return arrays_; }
  // The first of those at `data`, or else their count.
  int IndexOf(const std::byte* data) const {
    return static_cast<int>(std::find(arrays_.begin(), arrays_.end(), data) -
                            arrays_.begin());
  }

 private:
  size_t size_ = 0;
  absl::InlinedVector<const std::byte*, 7> arrays_;
  std::array<int64_t, 128> words_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REQUEST_SIGNATURE_H_
