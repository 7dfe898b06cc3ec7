#include "server/executor/ops/matmul/matmul.h"

#include "common/status_macros.h"
#include "server/executor/ops/matmul/choose_tiling.h"
#include "server/executor/ops/matmul/cost.h"
#include "server/executor/ops/matmul/issue_tile.h"
#include "server/executor/ops/matmul/merge.h"
#include "server/executor/tiles/tiled_steps.h"

namespace remul::server {
namespace {

class MatmulSteps final : public TiledSteps {
 public:
  MatmulSteps(const MatmulProblem& problem, const Tiling& tiling)
      : TiledSteps(problem.space(), tiling,
                   /*fixed=*/!problem.inputs.options.may_be_joined()),
        problem_(problem) {}

  int algorithm() const override { return choice_.algorithm; }

 private:
  absl::Status Issue(const Tile& tile, StepContext& context) override {
    return IssueTile(problem_, tiling(), tile, choice_, context).status();
  }

  const MatmulProblem problem_;
  AlgorithmChoice choice_;
};

}  // namespace

Cost CostOf(const Matmul& op, const DeviceTraits& traits) {
  return CostOfProduct(MatmulProblem::Of(op), traits);
}

bool CanMerge(const Matmul& first, const Matmul& other, Track track,
              const DeviceTraits& traits) {
  return CanMergeProducts(Joinable::Of(first), Joinable::Of(other), track,
                          traits);
}

Matmul Merge(std::span<const Matmul* const> parts) {
  return Join(parts, MergeAxis(parts.front()->inputs));
}

absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const Matmul& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit) {
  const MatmulProblem problem = MatmulProblem::Of(op);
  REMUL_ASSIGN_OR_RETURN(const Tiling tiling,
                         ChooseTiling(problem, traits, scratch_limit));
  return std::make_unique<MatmulSteps>(problem, tiling);
}

}  // namespace remul::server
