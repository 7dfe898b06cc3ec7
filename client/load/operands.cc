#include "client/load/operands.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "common/status_macros.h"

namespace remul::load {
namespace {

constexpr int64_t kAlignment = 256;

int64_t Aligned(int64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// Bytes from one input to the next. Where they would take much memory they
// overlap: shifted windows on random data differ just as well.
int64_t InputStep(const Work& work, int slots) {
  constexpr int64_t kSpreadBytes = 64 << 20;
  return Aligned(std::min(work.a_bytes(), kSpreadBytes / 2 / slots));
}

int64_t InputBytes(const Work& work, int slots) {
  return InputStep(work, slots) * (2 * slots - 1) + work.a_bytes();
}

Dims ShapeOf(const Work& work, int64_t columns) {
  if (work.batch == 1) return {work.m, columns};
  return {work.batch, work.m, columns};
}

}  // namespace

absl::StatusOr<Weights> Weights::Create(const Client& client, const Work& work,
                                        uint64_t seed, absl::Duration timeout) {
  REMUL_ASSIGN_OR_RETURN(Array b, Array::Create(work.dtype, {work.k, work.n}));
  FillRandom(b.view(), seed);
  Weights weights{.projection = Projection(b.view(), ~seed)};
  if (work.stored) {
    REMUL_ASSIGN_OR_RETURN(weights.stored, client.Put(b, {.timeout = timeout}));
  } else {
    weights.host = std::move(b);
  }
  return weights;
}

double Operands::Bytes(const Work& work, Counts counts) {
  return static_cast<double>(InputBytes(work, counts.slots)) +
         static_cast<double>(Aligned(work.out_bytes())) *
             (counts.slots + counts.samples) +
         static_cast<double>(work.shared && !work.stored ? work.b_bytes() : 0);
}

absl::StatusOr<std::unique_ptr<Calls>> Operands::Create(
    const Client& client, const Work& work, const Weights& weights,
    Counts counts, uint64_t seed, absl::Duration timeout) {
  const auto allocate = [&](DType dtype, int64_t bytes) {
    const Dims shape = {bytes / SizeOf(dtype)};
    return work.shared ? client.Empty(dtype, shape, timeout)
                       : Array::Create(dtype, shape);
  };
  std::unique_ptr<Operands> operands(new Operands(work, weights, counts));
  REMUL_ASSIGN_OR_RETURN(operands->inputs_,
                         allocate(work.dtype, InputBytes(work, counts.slots)));
  FillRandom(operands->inputs_.view(), seed);
  REMUL_ASSIGN_OR_RETURN(
      operands->results_,
      allocate(work.out_dtype,
               Aligned(work.out_bytes()) * (counts.slots + counts.samples)));
  // NaN or -1, so that a result that was never written is wrong.
  std::memset(operands->results_.data(), 0xff, operands->results_.bytes());
  if (work.shared && !work.stored) {
    REMUL_ASSIGN_OR_RETURN(operands->b_, allocate(work.dtype, work.b_bytes()));
    std::memcpy(operands->b_.data(), weights.host.data(), work.b_bytes());
  }
  return std::unique_ptr<Calls>(std::move(operands));
}

Operands::Operands(const Work& work, const Weights& weights, Counts counts)
    : Calls(work, counts),
      weights_(&weights),

      alpha_(AlphaFor(work.dtype, work.out_dtype, work.k)),
      a_geometry_(work.dtype, ShapeOf(work, work.k)),
      b_geometry_(work.dtype, {work.k, work.n}),
      result_geometry_(work.out_dtype, ShapeOf(work, work.n)),
      input_step_(InputStep(work, counts.slots)) {}

void Operands::Call(const Client& client, int input, int result,
                    absl::Duration timeout, bool wait, Receiver& receiver) {
  MatmulOptions options{
      .alpha = alpha_, .out = Result(result), .timeout = timeout};
  wait ? receiver(client.Matmul(A(input), B(), options))
       : client.Submit(A(input), B(), std::move(options), std::ref(receiver));
}

View Operands::A(int input) const {
  return {inputs_.data() + input * input_step_, a_geometry_};
}

Operand Operands::B() const {
  if (work().stored) return *weights_->stored;
  const Array& b = work().shared ? b_ : weights_->host;
  return View(b.data(), b_geometry_);
}

MutableView Operands::Result(int index) {
  return {results_.data() + index * Aligned(work().out_bytes()),
          result_geometry_};
}

}  // namespace remul::load
