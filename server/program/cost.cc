#include "server/program/cost.h"

#include <algorithm>

namespace remul::server {
namespace {

// Gives a cost in which `row` is for each row that the instruction writes, or
// that a pool reads.
class Estimator {
 public:
  explicit Estimator(const DeviceTraits& traits) : traits_(traits) {}

  LinearCost operator()(const instruction::Matmul& matmul) const {
    const auto weights = static_cast<double>(matmul.k * matmul.n);
    return {
        .fixed = Moving(matmul.k * matmul.n, matmul.weight),
        .row = std::max(
            2 * weights / traits_.FlopsPerSecond(matmul.x.dtype, matmul.tf32),
            Moving(matmul.k, matmul.x) + Moving(matmul.n, matmul.out))};
  }

  LinearCost operator()(const instruction::MapRows& map) const {
    // An exponential takes a core as long as copying this many elements.
    constexpr int64_t kHostFunction = 8;
    // A GPU gives a thread several elements, and a row no fewer.
    const int64_t width = RoundUp(map.width, RowPass::kPadding);
    LinearCost cost;
    for (const auto& action : map.actions) {
      const bool slow = action.code == RowAction::Code::kApply ||
                        action.code == RowAction::Code::kSoftmax;
      cost.row +=
          Moving(slow && traits_.is_host ? kHostFunction * width : width,
                 action.operand);
    }
    return cost;
  }

  LinearCost operator()(const instruction::Attend& attend) const {
    // It reaches about this share of a product's rate, on heads no narrower.
    constexpr double kEfficiency = 0.2;
    constexpr int64_t kLeastWidth = 32;
    const int64_t width =
        attend.heads * RoundUp(attend.head_width, kLeastWidth);
    const bool tensor_cores =
        attend.head_width % 8 == 0 && attend.head_width <= 128;
    const double pair =
        4 * static_cast<double>(width) / kEfficiency /
        traits_.FlopsPerSecond(tensor_cores ? attend.q.dtype : DType::kF32);
    return {.row = Moving(4 * width, attend.q),
            .sequence = pair * QueryTile::kRows * kLeastWidth,
            .pair = pair};
  }

  LinearCost operator()(const instruction::Pool& pool) const {
    return {.row = Moving(4 * RoundUp(pool.width, 32), pool.x)};
  }

 private:
  double Moving(int64_t elements, const Location& location) const {
    // The host widens halves, which takes longer than moving f32.
    const int64_t size = traits_.is_host && location.dtype != DType::kF32
                             ? 8
                             : SizeOf(location.dtype);
    return static_cast<double>(elements * size) /
           traits_.memory_bytes_per_second;
  }

  const DeviceTraits& traits_;
};

}  // namespace

void EstimateCosts(Program& program, const DeviceTraits& traits) {
  for (Instruction& instruction : program.instructions) {
    LinearCost& cost = instruction.cost;
    cost = std::visit(Estimator(traits), instruction.kind);
    // Launches that are replayed follow one another closely.
    cost.fixed += traits.launch_seconds / 3;
    if (instruction.pooled &&
        !std::holds_alternative<instruction::Pool>(instruction.kind))
      std::swap(cost.row, cost.sequence);
    program.cost.fixed += cost.fixed;
    program.cost.row += cost.row;
    program.cost.sequence += cost.sequence;
    program.cost.pair += cost.pair;
    if (const auto* matmul =
            std::get_if<instruction::Matmul>(&instruction.kind)) {
      (instruction.pooled ? program.flops.sequence : program.flops.row) +=
          2 * static_cast<double>(matmul->k * matmul->n);
    } else if (const auto* attend =
                   std::get_if<instruction::Attend>(&instruction.kind)) {
      program.flops.pair += 4.0 * attend->heads * attend->head_width;
    }
  }
}

}  // namespace remul::server
