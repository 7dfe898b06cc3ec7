#include "server/service/transfer/product_stages.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/status_macros.h"
#include "server/service/transfer/product_cut.h"

namespace remul::server {
namespace {

// Where a product keeps each of the terms that it applies to its sums.
constexpr std::array<
    std::pair<std::optional<Layout> GemmSpec::*, Source GemmTask::*>, 4>
    kTerms = {{{&GemmSpec::c, &GemmTask::c},
               {&GemmSpec::bias, &GemmTask::bias},
               {&GemmSpec::scale_a, &GemmTask::scale_a},
               {&GemmSpec::scale_b, &GemmTask::scale_b}}};

// `spec` for one tile, whose terms are `terms`, in the order of kTerms.
GemmTask TaskOf(GemmSpec spec, const View& a, const View& b,
                std::span<const View> terms, const Layout& d) {
  spec.a = a.layout;
  spec.b = b.layout;
  std::array<Source, kTerms.size()> sources;
  for (size_t i = 0, given = 0; i < kTerms.size(); ++i) {
    if (!(spec.*kTerms[i].first)) continue;
    spec.*kTerms[i].first = terms[given].layout;
    sources[i] = terms[given++].source;
  }
  GemmTask task{GemmDesc::OfPart(std::move(spec), d), a.source, b.source};
  for (size_t i = 0; i < kTerms.size(); ++i)
    task.*kTerms[i].second = std::move(sources[i]);
  return task;
}

// The part of an operand that has the result's axes, within `block`.
absl::StatusOr<TiledOperand> Within(TiledOperand operand, const Box& block) {
  const Layout& whole = operand.view.layout;
  int64_t offset = whole.offset();
  for (int i = 0; i < whole.rank(); ++i) {
    if (!operand.array) {
      offset += block.start[i] * whole.strides()[i];
    } else if (operand.array_axes[i] >= 0) {
      operand.array_start[operand.array_axes[i]] += block.start[i];
    }
  }
  REMUL_ASSIGN_OR_RETURN(
      operand.view.layout,
      Layout::Create(whole.dtype(), std::span(block.shape).first(whole.rank()),
                     whole.strides(), offset));
  return operand;
}

class ProductStages {
 public:
  ProductStages(Pipeline& pipeline, OutputId id, const GemmTask& task,
                const TiledOperand& d)
      : pipeline_(pipeline),
        id_(id),
        task_(task),
        spec_(task.desc.spec()),
        d_(d),
        k_(task.desc.d().rank()) {}

  absl::Status Add(FindOperand find, int64_t kept_bytes) {
    REMUL_RETURN_IF_ERROR(FindInputs(find));
    Dims size = task_.desc.d().shape();
    size.push_back(spec_.a.shape().back());
    double total = d_.array ? d_.Bytes(size) : 0;
    for (const TiledOperand& input : inputs_)
      total += input.array ? input.Bytes(size) : 0;
    const DType sums = AccumulatorOf(spec_.a.dtype());
    const DeviceTraits& traits = pipeline_.heap().device().traits();
    const Cut cut = ChooseCut(
        {.size = size,
         .factors = std::span(inputs_).first(task_.desc.reads_ab() ? 2 : 0),
         .terms = std::span(inputs_).subspan(2),
         .d = d_,
         // Sums of i8 are too short to need it.
         .sum_bytes =
             task_.desc.reads_ab() && sums != DType::kI32 ? SizeOf(sums) : 0,
         .seconds = ArithmeticSeconds(task_.desc, traits)},
        {.stage_bytes = StageBytes(pipeline_, total),
         .most_stage_bytes = 2 * StageBytes(pipeline_),
         .kept_bytes = kept_bytes,
         .memory_bytes_per_second = traits.memory_bytes_per_second});
    return cut.order.back() == k_ ? AddByDepth(cut) : AddByTiles(cut);
  }

 private:
  absl::Status FindInputs(FindOperand find) {
    Dims a_axes = d_.axes;
    Dims b_axes = d_.axes;
    a_axes[k_ - 1] = b_axes[k_ - 2] = k_;
    const auto add = [&](const Layout& layout, const Source& source,
                         const Dims& axes, bool read) -> absl::Status {
      REMUL_ASSIGN_OR_RETURN(TiledOperand input,
                             read ? find({layout, source}, axes)
                                  : TiledOperand::AtHand({layout}, axes));
      inputs_.push_back(std::move(input));
      return absl::OkStatus();
    };
    const bool reads_ab = task_.desc.reads_ab();
    REMUL_RETURN_IF_ERROR(add(spec_.a, task_.a, a_axes, reads_ab));
    REMUL_RETURN_IF_ERROR(add(spec_.b, task_.b, b_axes, reads_ab));
    for (const auto& [layout, source] : kTerms) {
      if (!(spec_.*layout)) continue;
      REMUL_RETURN_IF_ERROR(add(*(spec_.*layout), task_.*source, d_.axes,
                                layout == &GemmSpec::c
                                    ? task_.desc.reads_c()
                                    : layout == &GemmSpec::bias || reads_ab));
    }
    return absl::OkStatus();
  }

  // Each tile is a whole product.
  absl::Status AddByTiles(const Cut& cut) {
    TileStages stages(pipeline_, inputs_, static_cast<int>(cut.order.back()));
    return ForEachTile(cut, [&](const Box& tile) {
      return stages.Add(tile, {&d_, 1},
                        [id = id_, &spec = spec_](std::span<const View> views,
                                                  JobBuilder& builder) {
                          return builder.AddGemm(
                              id,
                              TaskOf(spec, views[0], views[1], views.subspan(2),
                                     views.back().layout),
                              views.back());
                        });
    });
  }

  // The tiles along k add to a block of sums, which is then finished.
  absl::Status AddByDepth(const Cut& cut) {
    TileStages stages(pipeline_, {inputs_[0], inputs_[1]}, k_);
    std::optional<View> sums;
    return ForEachTile(cut, [&](const Box& tile) -> absl::Status {
      const bool first = tile.start[k_] == 0;
      if (first) {
        REMUL_ASSIGN_OR_RETURN(Layout layout,
                               Layout::Create(AccumulatorOf(spec_.a.dtype()),
                                              std::span(tile.shape).first(k_)));
        REMUL_ASSIGN_OR_RETURN(Source block, NewBlock(pipeline_, layout));
        sums = {std::move(layout), std::move(block)};
      }
      GemmSpec partial{.a = spec_.a,
                       .b = spec_.b,
                       .output = sums->layout.dtype(),
                       .beta = first ? 0 : 1,
                       .conjugate_a = spec_.conjugate_a,
                       .conjugate_b = spec_.conjugate_b,
                       .options = spec_.options};
      partial.options.activation = Activation::kNone;
      if (!first) partial.c = sums->layout;
      REMUL_RETURN_IF_ERROR(stages.Add(
          tile, {},
          [id = id_, partial, sums = *sums](std::span<const View> views,
                                            JobBuilder& builder) {
            return builder.AddGemm(
                id,
                TaskOf(partial, views[0], views[1], {&sums, 1}, sums.layout),
                sums);
          }));
      pipeline_.Barrier();
      if (tile.start[k_] + tile.shape[k_] < cut.size[k_])
        return absl::OkStatus();
      return Finish(tile, *std::exchange(sums, std::nullopt));
    });
  }

  absl::Status Finish(const Box& block, const View& sums) {
    std::vector<TiledOperand> inputs = {TiledOperand::AtHand(sums)};
    for (const TiledOperand& term : std::span(inputs_).subspan(2)) {
      REMUL_ASSIGN_OR_RETURN(TiledOperand part, Within(term, block));
      inputs.push_back(std::move(part));
    }
    REMUL_ASSIGN_OR_RETURN(const TiledOperand d, Within(d_, block));
    TileStages stages(pipeline_, std::move(inputs), /*inner=*/-1);
    // c and d may both move.
    return ForEachTile(
        CutInOrder(sums.layout, StageBytes(pipeline_) / 2),
        [&](const Box& tile) {
          return stages.Add(tile, {&d, 1},
                            [&spec = spec_](std::span<const View> views,
                                            JobBuilder& builder) {
                              return builder.AddFinish(
                                  TaskOf(spec, {spec.a}, {spec.b},
                                         views.subspan(1), views.back().layout),
                                  views[0], views.back());
                            });
        });
  }

  Pipeline& pipeline_;
  const OutputId id_;
  const GemmTask& task_;
  // It outlives the stages.
  const GemmSpec& spec_;
  const TiledOperand& d_;
  // The product's last axis.
  const int k_;
  // a, b, and the terms that it has.
  std::vector<TiledOperand> inputs_;
};

}  // namespace

double ArithmeticSeconds(const GemmDesc& desc, const DeviceTraits& traits) {
  if (!desc.reads_ab()) return 0;
  const GemmSpec& spec = desc.spec();
  return 2 * static_cast<double>(desc.d().elements()) *
         static_cast<double>(spec.a.shape().back()) /
         traits.FlopsPerSecond(spec.a.dtype(), spec.options.tf32);
}

absl::Status AddProductStages(Pipeline& pipeline, OutputId id,
                              const GemmTask& task, FindOperand find,
                              const TiledOperand& d, int64_t kept_bytes) {
  return ProductStages(pipeline, id, task, d).Add(find, kept_bytes);
}

}  // namespace remul::server
