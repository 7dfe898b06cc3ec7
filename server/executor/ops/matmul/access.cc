#include "server/executor/ops/matmul/access.h"

#include <algorithm>
#include <limits>

#include "common/layout.h"
#include "server/executor/ops/matmul/cost.h"
#include "server/executor/traffic.h"

namespace remul::server {
namespace {

bool IsColumnMajor(const MatrixBatch& matrices) {
  return matrices.size[kRows] > 1 && matrices.stride[kRows] == 1 &&
         (matrices.size[kCols] == 1 || matrices.stride[kCols] != 1);
}

// Merged jobs add up to any number of rows; few sizes mean few plans.
int64_t RowBucket(int64_t rows) { return rows <= 128 ? 16 : 64; }

// What one operand has to offer for Gemm to use it in place.
struct Needs {
  DType dtype;
  bool column_major;
  int64_t row_multiple;
  int64_t col_multiple;
  // The margins that its padding must lie in.
  int64_t Margin::*row_margin;
  int64_t Margin::*col_margin;
  bool may_be_on_host = false;
};

class Chooser {
 public:
  Chooser(const MatmulProblem& problem, const DeviceTraits& traits,
          bool all_windowed, bool aligned)
      : inputs_(problem.inputs),
        d_(problem.d),
        traits_(traits),
        all_windowed_(all_windowed),
        accesses_{.aligned = aligned} {}

  Accesses Choose() {
    ChooseInputs();
    accesses_.sums = {.windowed = !GemmCanFinish(),
                      .dtype = AccumulatorOf(inputs_.a.dtype)};
    ChooseResult();
    accesses_.bias =
        Vector(inputs_.bias, accesses_.sums.windowed || GemmCanReadBias());
    accesses_.row_scale = Vector(inputs_.row_scale, true);
    accesses_.col_scale = Vector(inputs_.col_scale, true);
    return accesses_;
  }

 private:
  int64_t AlignmentOf(DType dtype) const {
    return accesses_.aligned ? traits_.alignment : SizeOf(dtype);
  }
  int64_t MultipleOf(DType dtype) const {
    return CeilDiv(AlignmentOf(dtype), SizeOf(dtype));
  }

  // Whether a kernel can work on the block where it is.
  bool IsAtHand(const MatrixBatch& matrices, bool may_be_on_host) const {
    return !all_windowed_ && matrices.stack == nullptr &&
           (matrices.space == Space::kDevice || traits_.is_host ||
            may_be_on_host);
  }

  void ChooseInputs() {
    const MatrixBatch& a = inputs_.a;
    const MatrixBatch& b = inputs_.b;
    const bool widens = !traits_.Takes(a.dtype, b.dtype);
    const DType a_type = widens ? DType::kF16 : a.dtype;
    const DType b_type = widens ? DType::kF16 : b.dtype;
    const bool along_k = SizeOf(a_type) == 1 && !traits_.is_host;
    // The library sums in another order for another layout.
    const bool as_laid_out = !along_k && !inputs_.options.deterministic;
    const bool a_by_columns = a.conjugate || (as_laid_out && IsColumnMajor(a));
    const bool b_by_columns =
        b.conjugate || along_k || (as_laid_out && IsColumnMajor(b));

    const int64_t multiple = MultipleOf(a_type);
    // Only sizes along which an operand is contiguous must be aligned.
    accesses_.depth_multiple = a_by_columns && !b_by_columns ? 1 : multiple;
    accesses_.col_multiple =
        along_k ? std::max<int64_t>(MultipleOf(inputs_.result_type), 4)
                : multiple;
    accesses_.row_multiple = a_by_columns ? multiple : 1;
    if (a.stack != nullptr && a.stack->axis == kRows && !traits_.is_host)
      accesses_.row_multiple = RowBucket(a.size[kRows]);
    // The kernel for tiny matrices reads each element once, so it needs no
    // copy.
    const auto read_once = [&](const MatrixBatch& matrices) {
      return !accesses_.aligned && AreTiny(inputs_) &&
             !inputs_.has_epilogue() && matrices.space == Space::kHost &&
             !WorthACopyEngine(
                 Real(matrices.elements() * SizeOf(matrices.dtype)), traits_);
    };
    // What pads k is summed, so it must be zero; what pads m or n only reaches
    // the padding of d.
    accesses_.a = Reach(a, {a_type, a_by_columns, accesses_.row_multiple,
                            accesses_.depth_multiple, &Margin::readable,
                            &Margin::zero, read_once(a)});
    accesses_.b = Reach(b, {b_type, b_by_columns, accesses_.depth_multiple,
                            accesses_.col_multiple, &Margin::zero,
                            &Margin::readable, read_once(b)});
  }

  // Whether Gemm alone gives d, if k is not cut.
  bool GemmCanFinish() const {
    const DType a = accesses_.a.dtype;
    const DType d = inputs_.result_type;
    if (inputs_.row_scale || inputs_.col_scale) return false;
    if (d != AccumulatorOf(a) &&
        (inputs_.beta != 0.0 || a == DType::kI8 || (d != a && !IsFp8(a))))
      return false;
    if (!inputs_.has_epilogue()) return true;
    // The library's GELU is only as exact as a half type.
    const Activation activation = inputs_.options.activation;
    if (!traits_.fuses || !accesses_.aligned || IsComplex(d) ||
        activation == Activation::kSilu ||
        (activation == Activation::kGelu && SizeOf(d) > 2))
      return false;
    const std::optional<MatrixBatch>& bias = inputs_.bias;
    return !bias || (bias->dtype == d && bias->stride[kBatch] == 0 &&
                     !(IsFp8(a) && d == DType::kF32));
  }

  bool GemmCanReadBias() const {
    if (!inputs_.bias) return true;
    const MatrixBatch& bias = *inputs_.bias;
    const int64_t n = bias.size[kCols];
    return (n == 1 || bias.stride[kCols] == 1) &&
           RoundUp(n, accesses_.col_multiple) - n <=
               bias.margin[kCols].readable &&
           reinterpret_cast<intptr_t>(bias.data) % traits_.alignment == 0;
  }

  void ChooseResult() {
    if (d_ == nullptr) {
      accesses_.d = {.windowed = true, .dtype = inputs_.result_type};
      return;
    }
    const MatrixBatch& d = *d_;
    // Writing a small result straight to the host saves the launch of a copy.
    const bool small =
        inputs_.beta == 0.0 && !WorthACopyEngine(DistinctBytes(d), traits_);
    accesses_.d =
        accesses_.sums.windowed
            ? Access{.windowed = !IsAtHand(d, small), .dtype = d.dtype}
            : Reach(d, {d.dtype, false, accesses_.row_multiple,
                        accesses_.col_multiple, &Margin::zero, &Margin::zero,
                        small});
  }

  Access Vector(const std::optional<MatrixBatch>& vector, bool suits) const {
    if (!vector) return {};
    return {.windowed = !(suits && IsAtHand(*vector, false)),
            .dtype = vector->dtype};
  }

  Access Reach(const MatrixBatch& matrices, const Needs& needs) const {
    Access access{.windowed = true,
                  .dtype = needs.dtype,
                  .matrix = {.column_major = needs.column_major,
                             .conjugate = matrices.conjugate}};
    if (!IsAtHand(matrices, needs.may_be_on_host) ||
        matrices.dtype != needs.dtype)
      return access;
    const std::array<int64_t, 3> padded = {
        matrices.size[kBatch],
        RoundUp(matrices.size[kRows], needs.row_multiple),
        RoundUp(matrices.size[kCols], needs.col_multiple)};
    if (padded[kRows] - matrices.size[kRows] >
            matrices.margin[kRows].*needs.row_margin ||
        padded[kCols] - matrices.size[kCols] >
            matrices.margin[kCols].*needs.col_margin) {
      return access;
    }
    const int inner = needs.column_major ? kRows : kCols;
    const int outer = needs.column_major ? kCols : kRows;
    const int64_t leading =
        padded[outer] == 1 ? padded[inner] : matrices.stride[outer];
    const int64_t element = SizeOf(matrices.dtype);
    const int64_t address_bits = reinterpret_cast<intptr_t>(matrices.data) |
                                 leading * element |
                                 matrices.stride[kBatch] * element;
    if ((padded[inner] > 1 && matrices.stride[inner] != 1) ||
        leading < padded[inner] ||
        leading * (AreTiny(inputs_) ? kTinySide : 1) >
            std::numeric_limits<int32_t>::max() ||
        address_bits % AlignmentOf(matrices.dtype) != 0) {
      return access;
    }
    access.windowed = false;
    access.matrix.leading = leading;
    access.matrix.batch_stride = matrices.stride[kBatch];
    return access;
  }

  const MatmulInputs& inputs_;
  const MatrixBatch* const d_;
  const DeviceTraits& traits_;
  const bool all_windowed_;
  Accesses accesses_;
};

// The time of a product, with a part of a launch for each further kernel.
double SecondsWith(const Accesses& accesses, const MatmulProblem& problem,
                   const DeviceTraits& traits) {
  double seconds = MatmulTimes::Of(problem, accesses, traits).total();
  for (const Access* access :
       {&accesses.a, &accesses.b, &accesses.d, &accesses.sums})
    seconds += access->windowed ? traits.launch_seconds / 4 : 0;
  return seconds;
}

}  // namespace

Accesses ChooseAccesses(const MatmulProblem& problem,
                        const DeviceTraits& traits, bool all_windowed) {
  const MatmulInputs& inputs = problem.inputs;
  const auto choose = [&](bool aligned) {
    return Chooser(problem, traits, all_windowed, aligned).Choose();
  };
  if (traits.is_host || SizeOf(inputs.a.dtype) == 1 ||
      inputs.options.deterministic ||
      (inputs.options.emulated && !AreTiny(inputs)))
    return choose(/*aligned=*/true);
  const Accesses exact = choose(/*aligned=*/false);
  if (AreTiny(inputs) && !inputs.has_epilogue()) return exact;
  const Accesses aligned = choose(/*aligned=*/true);
  return SecondsWith(exact, problem, traits) <
                 SecondsWith(aligned, problem, traits)
             ? exact
             : aligned;
}

}  // namespace remul::server
