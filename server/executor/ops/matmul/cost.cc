#include "server/executor/ops/matmul/cost.h"

#include "absl/hash/hash.h"
#include "common/layout.h"
#include "server/executor/ops/matmul/access.h"
#include "server/executor/ops/matmul/emulation.h"
#include "server/executor/traffic.h"

namespace remul::server {
namespace {

// What a library does besides arithmetic.
struct Overheads {
  // It works as if each size were a multiple of this.
  int64_t size_multiple;
  double matrix_seconds;
  // For each element that it has to convert to f32.
  double widening_seconds;
};
constexpr Overheads kHost = {4, 150e-9, 0.7e-9};
constexpr Overheads kGpu = {16, 7e-9, 0};
constexpr Overheads kTinyOnGpu = {4, 0.03e-9, 0};

double Flops(const MatmulInputs& inputs, int64_t multiple) {
  const auto [batch, m, n] = inputs.size();
  return 2 * Real(batch) * Real(RoundUp(m, multiple)) *
         Real(RoundUp(n, multiple)) * Real(RoundUp(inputs.k(), multiple));
}

// How many times as long as their rates say a GPU's arithmetic and memory take.
struct Slowdown {
  double arithmetic = 1;
  double memory = 1;
};

Slowdown SlowdownOf(const MatmulInputs& inputs, const Accesses& accesses) {
  const auto [batch, m, n] = inputs.size();
  // Padding turns a vector into a matrix, and so loses the vector's kernels.
  if (m == 1 || n == 1 || inputs.k() == 1) {
    const bool padded = (m == 1 && accesses.a.matrix.column_major &&
                         accesses.row_multiple > 1) ||
                        (n == 1 && accesses.col_multiple > 1);
    return {1, padded ? 2.0 : 1.0};
  }
  if (accesses.aligned) return {};
  const bool tensor_cores = SizeOf(inputs.a.dtype) < 4 || inputs.options.tf32;
  return tensor_cores ? Slowdown{5, 2} : Slowdown{1.1, 1};
}

}  // namespace

MatmulTimes MatmulTimes::Of(const MatmulProblem& problem,
                            const Accesses& accesses,
                            const DeviceTraits& traits) {
  const MatmulInputs& inputs = problem.inputs;
  const Overheads& overheads = traits.is_host    ? kHost
                               : AreTiny(inputs) ? kTinyOnGpu
                                                 : kGpu;
  const double memory_rate = traits.memory_bytes_per_second;
  const double widening =
      SizeOf(inputs.a.dtype) < 4 ? overheads.widening_seconds : 0;
  MatmulTimes times{
      .arithmetic = Flops(inputs, overheads.size_multiple) /
                    FlopsPerSecond(inputs, traits),
      .per_matrix = Real(inputs.a.size[kBatch]) * overheads.matrix_seconds};
  // Gives the time that its window adds.
  const auto pass = [&](const MatrixBatch& operand, bool windowed) {
    const double bytes = DistinctBytes(operand) * Spread(operand);
    const bool crosses = operand.space != Space::kDevice && !traits.is_host;
    if (crosses) times.link += bytes / traits.link_bytes_per_second;
    times.memory += bytes / memory_rate;
    return windowed && !crosses ? 2 * bytes / memory_rate : 0;
  };
  times.packing =
      pass(inputs.a, accesses.a.windowed) +
      pass(inputs.b, accesses.b.windowed) +
      widening * (Real(inputs.a.elements()) + Real(inputs.b.elements()));
  if (inputs.c) pass(*inputs.c, false);

  const double elements = Real(inputs.elements());
  if (problem.d != nullptr) {
    times.epilogue = pass(*problem.d, accesses.d.windowed);
  } else {
    times.memory += elements * Real(SizeOf(inputs.result_type)) / memory_rate;
  }
  if (!traits.is_host) {
    const Slowdown slowdown = SlowdownOf(inputs, accesses);
    times.arithmetic *= slowdown.arithmetic;
    times.memory *= slowdown.memory;
  }
  if (widening > 0)
    times.epilogue += elements * CombineSeconds(Activation::kNone, traits);
  if (accesses.sums.windowed) {
    times.epilogue +=
        elements * (2 * Real(SizeOf(accesses.sums.dtype)) / memory_rate +
                    CombineSeconds(inputs.options.activation, traits));
  }
  return times;
}

Cost CostOfProduct(const MatmulProblem& problem, const DeviceTraits& traits) {
  const MatmulInputs& inputs = problem.inputs;
  const Accesses accesses =
      ChooseAccesses(problem, traits, NeedsWindows(inputs, traits));
  const MatmulTimes times = MatmulTimes::Of(problem, accesses, traits);
  const double repeats = Real(Repeats(problem.loops));
  const double flops = Flops(inputs, 1);

  double bytes_in = 0;
  for (const MatrixBatch* input :
       {&inputs.a, &inputs.b, inputs.c ? &*inputs.c : nullptr}) {
    if (input != nullptr && input->space == Space::kHost)
      bytes_in += DistinctBytes(*input);
  }
  for (const auto* vector :
       {&inputs.bias, &inputs.row_scale, &inputs.col_scale}) {
    if (*vector && (*vector)->space == Space::kHost)
      bytes_in += VectorBytes(**vector);
  }
  const bool returns = problem.d != nullptr && problem.d->space == Space::kHost;
  const double bytes_out = returns ? DistinctBytes(*problem.d) : 0;

  // Merged products share their launches, and the reading of a stored b.
  const double marginal =
      std::min(times.total(),
               std::max(flops / FlopsPerSecond(inputs, traits),
                        (bytes_in + bytes_out) / traits.link_bytes_per_second) +
                   times.epilogue);
  const double seconds = repeats * (traits.launch_seconds + times.total());
  const auto [batch, m, n] = inputs.size();
  return {.seconds = seconds,
          .worst_seconds = seconds,
          .marginal_seconds = repeats * marginal,
          .flops = repeats * flops * (IsComplex(inputs.a.dtype) ? 4 : 1),
          .bytes_in = repeats * bytes_in,
          .bytes_out = repeats * bytes_out,
          // The host's express track may cut a product in ways of its own, and
          // a GPU's has too little scratch for halves.
          .bulk_only = traits.is_host ? inputs.options.deterministic
                                      : SpeedupOf(inputs, traits) > 1,
          .signature = absl::HashOf(
              SizeClass({batch, m, n, inputs.k()}), inputs.a.dtype,
              inputs.b.space, accesses.a.windowed, accesses.b.windowed,
              accesses.sums.windowed, inputs.options.emulated)};
}

}  // namespace remul::server
