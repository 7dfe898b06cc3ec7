#include "server/executor/cost.h"

#include <algorithm>

namespace remul::server {
namespace {

template <typename Filter>
double Bytes(const Product& product, Filter counts) {
  double bytes = 0;
  // A bias or a scale is too small to count.
  for (const MatrixBatch* matrices :
       {&product.a, &product.b, &product.c, &product.d, &product.values,
        &product.indices}) {
    if (matrices->data != nullptr && counts(*matrices))
      bytes += DistinctBytes(*matrices);
  }
  return bytes;
}

}  // namespace

double DistinctBytes(const MatrixBatch& matrices) {
  const int64_t count =
      matrices.stride[kBatch] == 0 ? 1 : matrices.size[kBatch];
  return static_cast<double>(count * matrices.size[kRows] *
                             matrices.size[kCols] * SizeOf(matrices.dtype));
}

double LinkBytes(const Product& product) {
  return Bytes(product, [](const MatrixBatch& matrices) {
    return matrices.space != Space::kDevice;
  });
}

bool WorthACopyEngine(double bytes, const DeviceTraits& traits) {
  return bytes / traits.link_bytes_per_second >= traits.step_seconds / 256;
}

double EstimateSeconds(const GemmDesc& gemm, const DeviceTraits& traits) {
  if (!gemm.reads_ab()) return 0;
  const GemmSpec& spec = gemm.spec();
  return 2 * static_cast<double>(gemm.d().elements()) *
         static_cast<double>(spec.a.shape().back()) /
         traits.FlopsPerSecond(spec.a.dtype(), spec.options.tf32);
}

double EstimateSeconds(std::span<const Product> products,
                       const DeviceTraits& traits) {
  double seconds = 0;
  for (const Product& product : products) {
    const double busy =
        std::max({product.flops() / traits.FlopsPerSecond(product.a.dtype,
                                                          product.options.tf32),
                  LinkBytes(product) / traits.link_bytes_per_second,
                  Bytes(product, [](const MatrixBatch&) { return true; }) /
                      traits.memory_bytes_per_second});
    seconds +=
        static_cast<double>(product.repeats()) * (traits.launch_seconds + busy);
  }
  return seconds;
}

}  // namespace remul::server
