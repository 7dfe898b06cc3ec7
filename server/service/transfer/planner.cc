#include "server/service/transfer/planner.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "common/status_macros.h"
#include "server/service/lowering.h"
#include "server/service/transfer/product_stages.h"
#include "server/service/transfer/tiled_op.h"

namespace remul::server {
namespace {

// An op that moves more is worth stages of its own.
constexpr int64_t kMostSmallBytes = 2 * kMiB;
// An array that several ops read is kept, if sending it again costs this much.
constexpr double kLeastSavedBytes = kMiB;

class Planner {
 public:
  Planner(std::span<CheckedOp> ops, const CallerArrays& arrays,
          ResponseWriter& response, Pipeline& pipeline)
      : ops_(ops),
        arrays_(arrays),
        response_(response),
        pipeline_(pipeline),
        small_bytes_(std::min(kMostSmallBytes, StageBytes(pipeline))),
        // The rest is for the block before, scratch, and other callers.
        kept_bytes_(std::max(pipeline.heap().TensorRoom(pipeline.tenant()) / 2,
                             StageBytes(pipeline))),
        readers_(arrays.size()) {}

  absl::Status Plan() {
    const int count = static_cast<int>(ops_.size());
    for (int i = 0; i < count; ++i) {
      for (const int array : ArraysRead(i)) ++readers_[array];
    }
    int first = 0;
    int64_t bytes = 0;
    for (int i = 0; i < count; ++i) {
      REMUL_RETURN_IF_ERROR(KeepShared(i));
      const int64_t own = BytesToMove(i);
      if (own > small_bytes_ || bytes + own > small_bytes_) {
        REMUL_RETURN_IF_ERROR(AddTogether({first, i - first}));
        first = i;
        bytes = 0;
      }
      if (own <= small_bytes_) {
        bytes += own;
        continue;
      }
      REMUL_RETURN_IF_ERROR(MayBeCut(ops_[i]) ? AddCut(i) : AddWhole(i));
      first = i + 1;
    }
    return AddTogether({first, count - first});
  }

 private:
  // A product whose result is fused is computed by its reader.
  absl::btree_set<int> ArraysRead(int64_t index) const {
    absl::btree_set<int> read;
    const auto add = [&](const CheckedOp& op) {
      for (const CheckedOp::Input& input : op.inputs) {
        if (const auto array = arrays_.Find(input.view.source))
          read.insert(*array);
      }
    };
    const CheckedOp& op = ops_[index];
    if (!IsFused(op)) add(op);
    if (const v1::Tensor& source = op.message->top_k().source();
        source.has_op_output() && IsFused(ops_[source.op_output().op()]))
      add(ops_[source.op_output().op()]);
    return read;
  }

  // Whether it leaves all its work to its readers.
  static bool IsFused(const CheckedOp& op) {
    return absl::c_any_of(op.outputs,
                          [](const auto& each) { return each && each->fused; });
  }

  int64_t BytesToMove(int index) const {
    int64_t bytes = 0;
    const auto add = [&](int array) {
      bytes = std::min(bytes + arrays_.layout(array).bytes(), int64_t{1} << 60);
    };
    for (const int array : ArraysRead(index)) {
      if (!kept_.contains(array)) add(array);
    }
    for (const auto& output : ops_[index].outputs) {
      if (output && output->array) add(*output->array);
    }
    return bytes;
  }

  // Another cut would change the bits of a deterministic product.
  static bool MayBeCut(const CheckedOp& op) {
    return !op.outputs.empty() &&
           absl::c_all_of(op.outputs, [&](const auto& output) {
             return !output ||
                    (output->layout.elements() > 0 && !output->fused &&
                     !output->region &&
                     (output->gemm
                          ? output->gemm->gathers.empty() &&
                                !output->gemm->desc.spec().options.deterministic
                          : op.message->has_copy()));
           });
  }

  // Brings all of an array, unless it is there.
  absl::Status Keep(int array) {
    if (kept_.contains(array)) return absl::OkStatus();
    const Layout& layout = arrays_.layout(array);
    REMUL_ASSIGN_OR_RETURN(const Source block, NewBlock(pipeline_, layout));
    return Keep(array, block);
  }
  absl::Status Keep(int array, const Source& block) {
    const Layout& layout = arrays_.layout(array);
    kept_[array] = block;
    return Fill(pipeline_, array, Dims(layout.rank()), layout, block);
  }

  absl::Status KeepShared(int index) {
    for (const int array : ArraysRead(index)) {
      const std::shared_ptr<StoredTensor>& tensor = arrays_.tensor(array);
      const int64_t bytes = tensor->layout().bytes();
      if (ops_[index].message->has_put_program() && !tensor->allocated()) {
        // The program may go on to share this very tensor.
        REMUL_RETURN_IF_ERROR(Allocate(*tensor));
        REMUL_RETURN_IF_ERROR(Keep(array, {.tensor = tensor}));
      } else if (static_cast<double>(bytes) * (readers_[array] - 1) >=
                     kLeastSavedBytes &&
                 bytes <= pipeline_.heap().TensorRoom(pipeline_.tenant()) / 2) {
        REMUL_RETURN_IF_ERROR(Keep(array));
      }
    }
    return absl::OkStatus();
  }

  // Due once the op's stages have been added.
  void EndOp(int64_t index) {
    for (const int array : ArraysRead(index)) {
      if (--readers_[array] == 0) kept_.erase(array);
    }
    for (const auto& output : ops_[index].outputs) {
      if (output && output->readers > 0) pipeline_.Barrier();
    }
  }

  absl::Status Allocate(StoredTensor& tensor) {
    if (tensor.allocated()) return absl::OkStatus();
    return pipeline_.TakeMemory(
        [&] { return tensor.Allocate(pipeline_.tenant(), pipeline_.heap()); });
  }

  Stage::Part WholeOf(int array) const {
    const Layout& layout = arrays_.layout(array);
    return {array, {Dims(layout.rank()), layout.shape()}, layout.bytes()};
  }

  // One stage for all of `range`. It moves the arrays that are not kept.
  absl::Status AddTogether(Range range) {
    if (range.size == 0) return absl::OkStatus();
    Stage stage;
    absl::flat_hash_map<int, Source> sources;
    std::vector<CheckedOutput*> leaving;
    for (int64_t i = range.begin; i < range.end(); ++i) {
      for (const int array : ArraysRead(i)) {
        if (const auto kept = kept_.find(array); kept != kept_.end()) {
          sources.insert(*kept);
        } else if (sources.try_emplace(array).second) {
          stage.inputs.push_back(WholeOf(array));
        }
      }
      for (auto& output : ops_[i].outputs) {
        if (!output || !output->array || output->region) continue;
        stage.outputs.push_back(WholeOf(*output->array));
        leaving.push_back(&*output);
      }
    }
    stage.lower = [ops = ops_, range, &arrays = arrays_, &response = response_,
                   &store = pipeline_.store(), sources = std::move(sources),
                   leaving = std::move(leaving)](const Stage& ready,
                                                 JobBuilder& builder) mutable {
      for (const Stage::Part& part : ready.inputs)
        sources[part.array].host = part.memory;
      for (const auto& [array, source] : sources)
        builder.Substitute(*arrays.tensor(array), source);
      for (size_t i = 0; i < leaving.size(); ++i)
        leaving[i]->region = {leaving[i]->layout,
                              {.host = ready.outputs[i].memory}};
      const absl::Status status =
          LowerOps(ops, range, store, response, builder);
      for (CheckedOp& op : ops.subspan(range.begin, range.size)) {
        for (auto& output : op.outputs) {
          if (output) output->region.reset();
        }
      }
      return status;
    };
    REMUL_RETURN_IF_ERROR(pipeline_.Add(std::move(stage)));
    for (int64_t i = range.begin; i < range.end(); ++i) EndOp(i);
    return absl::OkStatus();
  }

  absl::Status AddWhole(int index) {
    for (const int array : ArraysRead(index)) {
      if (arrays_.layout(array).bytes() > small_bytes_)
        REMUL_RETURN_IF_ERROR(Keep(array));
    }
    std::vector<std::pair<View, int>> results;
    for (auto& output : ops_[index].outputs) {
      if (!output || !output->array || output->layout.bytes() <= small_bytes_)
        continue;
      // The op writes it to the server's memory, whence it is sent.
      const int array = *std::exchange(output->array, std::nullopt);
      View result{output->layout, {.tensor = output->tensor}};
      if (output->tensor == nullptr) {
        REMUL_ASSIGN_OR_RETURN(result.source,
                               NewBlock(pipeline_, output->layout));
        output->region = result;
      }
      results.emplace_back(std::move(result), array);
    }
    REMUL_RETURN_IF_ERROR(AddTogether({index, 1}));
    pipeline_.Barrier();
    for (const auto& [result, array] : results)
      REMUL_RETURN_IF_ERROR(Send(result, array));
    return absl::OkStatus();
  }

  TiledOperand Leaving(const Layout& result, int array) const {
    return *TiledOperand::OverArray(result, array,
                                    arrays_.layout(array).shape());
  }

  absl::Status Send(const View& result, int array) {
    return CopyInStages(pipeline_, TiledOperand::AtHand(result),
                        Leaving(result.layout, array));
  }

  absl::StatusOr<TiledOperand> Find(View view, Dims axes) {
    if (const std::optional<int> array = arrays_.Find(view.source)) {
      if (!kept_.contains(*array)) {
        if (auto operand = TiledOperand::OverArray(
                view.layout, *array, arrays_.layout(*array).shape(), axes))
          return *std::move(operand);
        REMUL_RETURN_IF_ERROR(Keep(*array));
      }
      view.source = kept_[*array];
    }
    return TiledOperand::AtHand(std::move(view), std::move(axes));
  }

  absl::Status AddCut(int index) {
    for (int i = 0; i < std::ssize(ops_[index].outputs); ++i) {
      if (ops_[index].outputs[i]) REMUL_RETURN_IF_ERROR(AddCut({index, i}));
    }
    EndOp(index);
    return absl::OkStatus();
  }

  absl::Status AddCut(OutputId id) {
    const CheckedOp& op = ops_[id.op];
    const CheckedOutput& output = *op.outputs[id.output];
    std::optional<View> in_response;
    if (output.IsInline()) {
      REMUL_RETURN_IF_ERROR(pipeline_.TakeMemory([&]() -> absl::Status {
        REMUL_ASSIGN_OR_RETURN(in_response,
                               response_.NewInline(id, output.layout));
        return absl::OkStatus();
      }));
    }
    const View stored{output.layout, {.tensor = output.tensor}};
    if (output.tensor != nullptr)
      REMUL_RETURN_IF_ERROR(Allocate(*output.tensor));
    // Nobody wants it.
    if (output.tensor == nullptr && !in_response && !output.array)
      return absl::OkStatus();
    const TiledOperand target =
        output.tensor != nullptr ? TiledOperand::AtHand(stored)
        : in_response            ? TiledOperand::AtHand(*in_response)
                                 : Leaving(output.layout, *output.array);
    if (output.gemm) {
      REMUL_RETURN_IF_ERROR(AddProductStages(
          pipeline_, id, *output.gemm,
          [this](const View& view, Dims axes) {
            return Find(view, std::move(axes));
          },
          target, kept_bytes_));
    } else {
      REMUL_ASSIGN_OR_RETURN(const TiledOperand from,
                             Find(op.inputs[0].view, {}));
      REMUL_RETURN_IF_ERROR(CopyInStages(pipeline_, from, target));
    }
    if (output.tensor == nullptr) return absl::OkStatus();
    pipeline_.Barrier();
    REMUL_RETURN_IF_ERROR(pipeline_.Add(
        {.lower = [stored, in_response](const Stage&, JobBuilder& builder) {
          builder.ClearPadding(*stored.source.tensor);
          return in_response ? builder.AddCopy(stored, *in_response)
                             : absl::OkStatus();
        }}));
    return output.array ? Send(stored, *output.array) : absl::OkStatus();
  }

  const std::span<CheckedOp> ops_;
  const CallerArrays& arrays_;
  ResponseWriter& response_;
  Pipeline& pipeline_;
  const int64_t small_bytes_;
  const int64_t kept_bytes_;
  // By array, the ops that read it and have no stages yet.
  std::vector<int> readers_;
  // The arrays that the server has whole.
  absl::flat_hash_map<int, Source> kept_;
};

}  // namespace

absl::Status AddStages(std::span<CheckedOp> ops, const CallerArrays& arrays,
                       ResponseWriter& response, Pipeline& pipeline) {
  return Planner(ops, arrays, response, pipeline).Plan();
}

}  // namespace remul::server
