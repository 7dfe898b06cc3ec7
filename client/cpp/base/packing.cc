#include "client/cpp/base/packing.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

#include "client/cpp/base/threads.h"
#include "common/cores.h"
#include "common/layout.h"
#include "common/strided_copy.h"

namespace remul::internal {
namespace {

// Calls `copy(begin, end)` over parts of `bytes`, on as many threads as pay.
template <typename Copy>
void Split(int64_t bytes, const Copy& copy) {
  constexpr int64_t kBytesPerThread = 2 << 20;
  constexpr int64_t kMaxThreads = 8;  // More find no bandwidth left.
  if (bytes < 2 * kBytesPerThread) return copy(0, bytes);
  const int64_t threads =
      std::min({bytes / kBytesPerThread, kMaxThreads, int64_t{UsableCores()}});
  const int64_t share = RoundUp(CeilDiv(bytes, threads), 4096);
  InParallel(static_cast<int>(threads),
             [&](int i) { copy(i * share, std::min(bytes, (i + 1) * share)); });
}

}  // namespace

Packing Packing::RowMajor(const Geometry& host) { return {host, false}; }
Packing Packing::Natural(const Geometry& host) { return {host, true}; }

Packing::Packing(const Geometry& host, bool natural)
    : element_bytes_(SizeOf(host.dtype())),
      shape_(host.shape()),
      strides_(host.rank()),
      host_strides_(host.strides()) {
  const int rank = host.rank();
  for (int i = 0; i < rank; ++i) {
    if (natural && host_strides_[i] == 0 && shape_[i] > 1) shape_[i] = 1;
    if (shape_[i] <= 1) host_strides_[i] = 0;
    host_strides_[i] *= element_bytes_;
  }
  const auto swap_last_two = [rank](Dims& dims) {
    std::swap(dims[rank - 2], dims[rank - 1]);
  };
  const bool column_major =
      natural && rank >= 2 && host_strides_[rank - 2] != 0 &&
      std::abs(host_strides_[rank - 2]) < std::abs(host_strides_[rank - 1]);
  if (column_major) {
    swap_last_two(shape_);
    swap_last_two(host_strides_);
  }
  int64_t count = 1;
  for (int i = rank; i-- > 0;) {
    if (shape_[i] > 1) {
      strides_[i] = count;
      contiguous_ &= host_strides_[i] == count * element_bytes_;
    }
    count *= shape_[i];
  }
  if (column_major) swap_last_two(strides_);
  bytes_ = count * element_bytes_;
}

std::optional<std::pair<Packing, int64_t>> Packing::Box(
    std::span<const int64_t> start, std::span<const int64_t> shape) const {
  if (start.size() != shape_.size() || shape.size() != shape_.size())
    return std::nullopt;
  Packing box = *this;
  box.contiguous_ = true;
  box.bytes_ = element_bytes_;
  int64_t shift = 0;
  for (size_t i = shape.size(); i-- > 0;) {
    if (start[i] < 0 || shape[i] < 1 || shape[i] > shape_[i] - start[i])
      return std::nullopt;
    shift += start[i] * host_strides_[i];
    box.contiguous_ &= shape[i] == 1 || host_strides_[i] == box.bytes_;
    box.shape_[i] = shape[i];
    box.bytes_ *= shape[i];
  }
  return {{std::move(box), shift}};
}

void Packing::Pack(const std::byte* host, std::byte* dense) const {
  Split(bytes_, [&](int64_t begin, int64_t end) {
    PackRange(host, begin, end, dense + begin);
  });
}

void Packing::Unpack(const std::byte* dense, std::byte* host) const {
  Split(bytes_, [&](int64_t begin, int64_t end) {
    UnpackRange(dense + begin, begin, end, host);
  });
}

void Packing::CopyRange(bool packing, const std::byte* from, std::byte* to,
                        int64_t begin, int64_t end) const {
  if (begin >= end) return;
  if (contiguous_) {
    std::memcpy(to + (packing ? 0 : begin), from + (packing ? begin : 0),
                end - begin);
    return;
  }
  const size_t rank = shape_.size();
  Dims steps(rank, element_bytes_);
  for (size_t i = rank - 1; i > 0; --i) steps[i - 1] = steps[i] * shape_[i];
  for (int64_t at = begin; at < end;) {
    // The outermost axis along which whole steps can be taken from here.
    size_t axis = 0;
    while (at % steps[axis] != 0 || at + steps[axis] > end) ++axis;
    int64_t host_offset = 0;
    for (size_t i = 0; i <= axis; ++i)
      host_offset += at / steps[i] % shape_[i] * host_strides_[i];
    Dims box(shape_.begin() + axis, shape_.end());
    box[0] = std::min((end - at) / steps[axis],
                      shape_[axis] - at / steps[axis] % shape_[axis]);
    const auto host = std::span(host_strides_).subspan(axis);
    const auto dense = std::span(steps).subspan(axis);
    packing ? CopyStrided(box, element_bytes_, from + host_offset, host,
                          to + (at - begin), dense)
            : CopyStrided(box, element_bytes_, from + (at - begin), dense,
                          to + host_offset, host);
    at += box[0] * steps[axis];
  }
}

bool IsPacked(const Dims& shape, std::span<const int64_t> strides) {
  // The stride of an axis of size 1 is moot, and may be negative.
  bool packed = true;
  int64_t count = 1;
  for (size_t i = strides.size(); i-- > 0; count *= shape[i])
    packed &= shape[i] == 1 || strides[i] == count;
  return packed;
}

int BackwardAxis(const Geometry& geometry) {
  for (int i = 0; i < geometry.rank(); ++i) {
    if (geometry.strides()[i] < 0 && geometry.shape()[i] > 1) return i;
  }
  return -1;
}

Extent::Extent(const std::byte* data, const Geometry& geometry) {
  if (geometry.elements() == 0) return;
  const int64_t element_bytes = SizeOf(geometry.dtype());
  begin = reinterpret_cast<uintptr_t>(data);
  end = begin + element_bytes;
  for (int i = 0; i < geometry.rank(); ++i) {
    const int64_t reach =
        (geometry.shape()[i] - 1) * geometry.strides()[i] * element_bytes;
    (reach < 0 ? begin : end) += reach;
  }
}

}  // namespace remul::internal
