#include "server/daemon/known_product.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "absl/strings/str_format.h"
#include "common/wire.h"
#include "server/backend/cpu/convert.h"

namespace remul::server {
namespace {

// No sum passes 127, and n and k need padding.
constexpr int64_t kM = 33;
constexpr int64_t kN = 70;
constexpr int64_t kK = 100;

// The type of an element's real and imaginary parts.
DType PartOf(DType dtype) {
  return dtype == DType::kC64    ? DType::kF32
         : dtype == DType::kC128 ? DType::kF64
                                 : dtype;
}

// `whole` is -1, 0 or 1.
void Append(double whole, DType dtype, std::string& bytes) {
  alignas(double) std::byte element[sizeof(double)] = {};
  if (IsFp8(dtype)) {
    const int one = dtype == DType::kF8E4M3 ? 0x38 : 0x3c;
    if (whole != 0)
      element[0] = static_cast<std::byte>(whole < 0 ? one | 0x80 : one);
  } else if (dtype == DType::kF64 || dtype == DType::kI8) {
    StoreRun({dtype, 1}, &whole, element);
  } else {
    const auto narrow = static_cast<float>(whole);
    StoreRun({dtype, 1}, &narrow, element);
  }
  bytes.append(reinterpret_cast<const char*>(element), SizeOf(dtype));
}

double PartAt(const std::string& bytes, DType dtype, size_t index) {
  alignas(double) std::byte element[sizeof(double)];
  std::memcpy(element, &bytes[index * SizeOf(dtype)], SizeOf(dtype));
  double part = 0;
  LoadRun({dtype, 1}, element, &part);
  return part;
}

// Fills `tensor`, and gives its values.
std::vector<Scalar> Fill(DType dtype, std::initializer_list<int64_t> shape,
                         std::minstd_rand& random, v1::Tensor& tensor) {
  tensor.mutable_layout()->set_data_type(ToWire(dtype));
  int64_t count = 1;
  for (const int64_t size : shape) {
    tensor.mutable_layout()->add_shape(size);
    count *= size;
  }
  const auto draw = [&] {
    const double whole = static_cast<double>(random() % 3) - 1;
    Append(whole, PartOf(dtype), *tensor.mutable_data());
    return whole;
  };
  std::vector<Scalar> values(count);
  for (Scalar& value : values) {
    value.real(draw());
    if (IsComplex(dtype)) value.imag(draw());
  }
  return values;
}

}  // namespace

std::vector<KnownProduct> KnownProduct::OfEveryType() {
  std::vector<KnownProduct> products;
  for (const DType a : kAllDTypes) {
    for (const DType b : kAllDTypes) {
      for (const DType d : kAllDTypes) {
        if (!IsOffered({a, b, d})) continue;
        products.push_back(KnownProduct({a, b, d}, false));
        if (!IsComplex(d) && d != DType::kI8 && d != DType::kI32)
          products.push_back(KnownProduct({a, b, d}, true));
      }
    }
  }
  return products;
}

KnownProduct::KnownProduct(GemmTypes types, bool epilogue)
    : result_type_(types.d),
      name_(absl::StrFormat("%s by %s to %s%s", DTypeName(types.a),
                            DTypeName(types.b), DTypeName(types.d),
                            epilogue ? " with bias and ReLU" : "")) {
  std::minstd_rand random(1);
  const auto a = Fill(types.a, {kM, kK}, random, *gemm_.mutable_a());
  const auto b = Fill(types.b, {kK, kN}, random, *gemm_.mutable_b());
  std::vector<Scalar> bias(kN);
  gemm_.set_output_type(ToWire(types.d));
  if (epilogue) {
    bias = Fill(types.d, {kN}, random, *gemm_.mutable_bias());
    gemm_.set_activation(v1::ACTIVATION_RELU);
  }
  for (int64_t i = 0; i < kM; ++i) {
    for (int64_t j = 0; j < kN; ++j) {
      Scalar sum = bias[j];
      for (int64_t l = 0; l < kK; ++l) sum += a[i * kK + l] * b[l * kN + j];
      expected_.push_back(epilogue ? std::max(sum.real(), 0.0) : sum);
    }
  }
}

absl::Status KnownProduct::Check(const std::string& result) const {
  if (result.size() != expected_.size() * SizeOf(result_type_))
    return absl::DataLossError("the result has the wrong size");
  const size_t parts = IsComplex(result_type_) ? 2 : 1;
  for (size_t i = 0; i < parts * expected_.size(); ++i) {
    const size_t element = i / parts;
    const double got = PartAt(result, PartOf(result_type_), i);
    const double want =
        i % parts == 0 ? expected_[element].real() : expected_[element].imag();
    if (got == want) continue;
    return absl::DataLossError(
        absl::StrFormat("element [%d, %d] has %g instead of %g", element / kN,
                        element % kN, got, want));
  }
  return absl::OkStatus();
}

}  // namespace remul::server
