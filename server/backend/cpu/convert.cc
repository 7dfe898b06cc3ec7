#include "server/backend/cpu/convert.h"

#include <Eigen/Core>
#include <array>

#include "server/backend/numbers.h"

namespace remul::server {
namespace {

template <typename T, typename Number>
void Load(ElementRun run, const std::byte* from, Number* to) {
  const auto* elements = reinterpret_cast<const T*>(from);
  for (int64_t i = 0; i < run.count; ++i)
    to[i] = Convert<Number>(elements[i * run.stride]);
}

template <typename T, typename Number>
void LoadByTable(ElementRun run, const std::byte* from, Number* to) {
  static const auto table = [] {
    std::array<Number, 256> values{};
    for (size_t bits = 0; bits < values.size(); ++bits)
      values[bits] = Convert<Number>(FromBits<T>(bits));
    return values;
  }();
  for (int64_t i = 0; i < run.count; ++i)
    to[i] = table[std::to_integer<size_t>(from[i * run.stride])];
}

template <typename T, typename Number>
void Store(ElementRun run, const Number* from, std::byte* to) {
  auto* elements = reinterpret_cast<T*>(to);
  for (int64_t i = 0; i < run.count; ++i)
    elements[i * run.stride] = Convert<T>(from[i]);
}

}  // namespace

template <typename Number>
void LoadRun(ElementRun run, const std::byte* from, Number* to) {
  if constexpr (!kIsComplex<Number>) {
    switch (run.dtype) {
      case DType::kF32:
        return Load<float>(run, from, to);
      case DType::kF16:
        return Load<Eigen::half>(run, from, to);
      case DType::kBF16:
        return Load<Eigen::bfloat16>(run, from, to);
      case DType::kI32:
        return Load<int32_t>(run, from, to);
      case DType::kI8:
        return LoadByTable<int8_t>(run, from, to);
      case DType::kF8E4M3:
        return LoadByTable<Float8E4M3>(run, from, to);
      case DType::kF8E5M2:
        return LoadByTable<Float8E5M2>(run, from, to);
      default:
        break;
    }
  }
  Load<Number>(run, from, to);
}

template <typename Number>
void StoreRun(ElementRun run, const Number* from, std::byte* to) {
  if constexpr (std::is_same_v<Number, float>) {
    if (run.dtype == DType::kF16) return Store<Eigen::half>(run, from, to);
    if (run.dtype == DType::kBF16) return Store<Eigen::bfloat16>(run, from, to);
  }
  if constexpr (std::is_same_v<Number, double>) {
    if (run.dtype == DType::kI8) return Store<int8_t>(run, from, to);
  }
  Store<Number>(run, from, to);
}

template void LoadRun(ElementRun, const std::byte*, float*);
template void LoadRun(ElementRun, const std::byte*, double*);
template void LoadRun(ElementRun, const std::byte*, Complex<float>*);
template void LoadRun(ElementRun, const std::byte*, Complex<double>*);
template void StoreRun(ElementRun, const float*, std::byte*);
template void StoreRun(ElementRun, const double*, std::byte*);
template void StoreRun(ElementRun, const Complex<float>*, std::byte*);
template void StoreRun(ElementRun, const Complex<double>*, std::byte*);

}  // namespace remul::server
