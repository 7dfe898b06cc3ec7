#include "server/service/chain.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "server/program/compile.h"
#include "server/service/programs.h"

namespace remul::server {
namespace {

using Code = RowAction::Code;

// More rows than this keep a device busy by themselves.
constexpr int64_t kMostRows = 256;
constexpr size_t kMostProducts = 256;

// As one matrix, if the rows of all its matrices are equally far apart.
std::optional<View> AsMatrix(const View& view) {
  const Layout& layout = view.layout;
  int64_t rows = 1;
  int64_t pitch = 0;
  for (int axis = layout.rank() - 2; axis >= 0; --axis) {
    if (layout.shape()[axis] == 1) continue;
    if (rows == 1) pitch = layout.strides()[axis];
    if (layout.strides()[axis] != rows * pitch) return std::nullopt;
    rows *= layout.shape()[axis];
  }
  return View{
      *Layout::Create(layout.dtype(), Dims{rows, layout.shape().back()},
                      Dims{pitch, layout.strides().back()}, layout.offset()),
      view.source};
}

// Its last `rank` axes, if it only repeats them along the others.
std::optional<Layout> Repeated(const Layout& layout, int rank) {
  for (int axis = 0; axis < layout.rank() - rank; ++axis) {
    if (layout.shape()[axis] > 1 && layout.strides()[axis] != 0)
      return std::nullopt;
  }
  return *Layout::Create(layout.dtype(), std::span(layout.shape()).last(rank),
                         std::span(layout.strides()).last(rank),
                         layout.offset());
}

Function FunctionOf(Activation activation) {
  return activation == Activation::kRelu   ? Function::kRelu
         : activation == Activation::kGelu ? Function::kGelu
         : activation == Activation::kSilu ? Function::kSilu
                                           : Function::kNone;
}

bool IsReturned(const CheckedOutput& output) {
  return output.region || output.IsInline();
}

// Its functions give nothing for what a program cannot do.
class ChainBuilder {
 public:
  explicit ChainBuilder(int64_t rows) { chain_.rows = rows; }

  bool Add(const CheckedOutput& output, int index) {
    const GemmTask& task = *output.gemm;
    const GemmSpec& spec = task.desc.spec();
    if (!task.desc.reads_ab() || !IsProgramFloat(spec.a.dtype()) ||
        spec.scale_a || spec.scale_b || !spec.options.may_be_joined() ||
        output.message->has_store() ||
        output.layout.elements() !=
            chain_.rows * output.layout.shape().back() ||
        output.layout.elements() == 0 ||
        (output.region && !AsMatrix(*output.region)))
      return false;
    const std::optional<int> result = AddProduct(task);
    if (!result) return false;
    if (output.tensor != nullptr) results_[output.tensor.get()] = *result;
    if (IsReturned(output)) {
      graph_.outputs.push_back({absl::StrCat(index), *result});
      chain_.outputs.push_back(index);
    }
    return true;
  }

  bool IsResult(const Source& source) const {
    return results_.contains(source.tensor.get());
  }

  std::optional<Chain> Finish(const DeviceHeap& heap) {
    absl::StatusOr<Program> program =
        Compile(std::move(graph_), Origin::kChain, heap.device().traits());
    if (!program.ok()) return std::nullopt;
    // It must never lack scratch where the products one by one would not.
    int64_t scratch = program->row_bytes;
    for (const Program::Packed& packed : program->packed)
      scratch += packed.bytes();
    if (scratch > heap.reserved_scratch() / 4) return std::nullopt;
    chain_.program = std::make_shared<const Program>(*std::move(program));
    return std::move(chain_);
  }

 private:
  std::optional<int> AddProduct(const GemmTask& task) {
    const GemmSpec& spec = task.desc.spec();
    const std::optional<int> a = AddRows({spec.a, task.a});
    const std::optional<int> b = AddConstant({spec.b, task.b}, 2);
    if (!a || !b) return std::nullopt;
    const std::optional<int> bias =
        spec.bias ? AddConstant({*spec.bias, task.bias}, 1) : std::nullopt;
    const Function function = FunctionOf(spec.options.activation);
    if (spec.alpha == 1.0 && !task.desc.reads_c() &&
        spec.bias.has_value() == bias.has_value())
      return AddNode(
          {node::Matmul{*b, bias, function, spec.output == DType::kF32,
                        spec.options.tf32, spec.options.emulated},
           {*a}});

    int sum = Scaled(AddNode({node::Matmul{.weight = *b,
                                           .widens = true,
                                           .tf32 = spec.options.tf32,
                                           .emulated = spec.options.emulated},
                              {*a}}),
                     spec.alpha);
    const auto add = [&](const View& view, Scalar factor) {
      const std::optional<int> term = AddRows(view);
      if (!term) return false;
      sum = AddNode(
          {node::Arithmetic{Code::kAdd},
           {sum, Scaled(AddNode({node::Cast{DType::kF32}, {*term}}), factor)}});
      return true;
    };
    if (task.desc.reads_c() && !add({*spec.c, task.c}, spec.beta))
      return std::nullopt;
    if (bias) {
      sum = AddNode({node::Arithmetic{Code::kAdd, bias}, {sum}});
    } else if (spec.bias && !add({*spec.bias, task.bias}, 1)) {
      return std::nullopt;
    }
    if (function != Function::kNone)
      sum = AddNode({node::Activation{function}, {sum}});
    return AddNode({node::Cast{spec.output}, {sum}});
  }

  int Scaled(int x, Scalar factor) {
    if (factor == 1.0) return x;
    return AddNode({node::Arithmetic{Code::kMultiply, std::nullopt,
                                     static_cast<float>(factor.real())},
                    {x}});
  }

  // All of an earlier result, or rows in host memory.
  std::optional<int> AddRows(const View& view) {
    const Layout& layout = view.layout;
    if (IsResult(view.source)) {
      const Layout& whole = view.source.tensor->layout();
      if (!layout.IsPacked() || layout.elements() != whole.elements() ||
          layout.shape().back() != whole.shape().back())
        return std::nullopt;
      return results_.at(view.source.tensor.get());
    }
    std::optional<View> rows = AsMatrix(view);
    if (!rows || view.source.tensor != nullptr) return std::nullopt;
    chain_.inputs.push_back(*std::move(rows));
    return AddNode({node::Input{absl::StrCat(chain_.inputs.size()),
                                {layout.dtype(), layout.shape().back()}}});
  }

  std::optional<int> AddConstant(const View& view, int rank) {
    if (view.source.tensor == nullptr || IsResult(view.source))
      return std::nullopt;
    std::optional<Layout> layout = Repeated(view.layout, rank);
    if (!layout) return std::nullopt;
    chain_.constants.push_back({*std::move(layout), view.source});
    graph_.constants.push_back(AsConstant(chain_.constants.back()));
    return static_cast<int>(graph_.constants.size()) - 1;
  }

  int AddNode(Node node) {
    graph_.nodes.push_back(std::move(node));
    return static_cast<int>(graph_.nodes.size()) - 1;
  }

  Chain chain_;
  Graph graph_;
  // The node of each result that a later op reads.
  absl::flat_hash_map<const StoredTensor*, int> results_;
};

}  // namespace

std::optional<Chain> FuseChain(std::span<CheckedOp> ops, const Store& store) {
  // Independent products are better off in one batch.
  const auto ends = [](const CheckedOp& op) {
    return op.outputs[0]->readers == 0;
  };
  if (ops.size() < 2 || ops.size() > kMostProducts ||
      !absl::c_all_of(
          ops, [](const CheckedOp& op) { return op.message->has_gemm(); }) ||
      absl::c_count_if(ops, ends) > std::min<int64_t>(std::ssize(ops) - 1, 4))
    return std::nullopt;
  const Layout& first = ops[0].outputs[0]->layout;
  if (first.elements() == 0 ||
      first.elements() > kMostRows * first.shape().back())
    return std::nullopt;
  ChainBuilder builder(first.elements() / first.shape().back());
  for (int i = 0; i < std::ssize(ops); ++i) {
    if (!builder.Add(*ops[i].outputs[0], i)) return std::nullopt;
  }
  std::optional<Chain> chain = builder.Finish(*store.heaps.front());
  if (!chain) return chain;
  for (CheckedOp& op : ops) {
    op.inputs.erase(std::remove_if(op.inputs.begin(), op.inputs.end(),
                                   [&](const CheckedOp::Input& input) {
                                     return builder.IsResult(input.view.source);
                                   }),
                    op.inputs.end());
    CheckedOutput& output = *op.outputs[0];
    output.fused = !IsReturned(output);
    if (!output.fused) output.tensor = nullptr;
  }
  return chain;
}

absl::Status LowerChain(const Chain& chain, std::span<const CheckedOp> ops,
                        ResponseWriter& response, JobBuilder& builder) {
  absl::InlinedVector<std::optional<View>, 2> outputs;
  for (const int index : chain.outputs) {
    const CheckedOutput& output = *ops[index].outputs[0];
    REMUL_ASSIGN_OR_RETURN(const View target,
                           output.region
                               ? *output.region
                               : response.NewInline({index, 0}, output.layout));
    outputs.push_back(AsMatrix(target));
  }
  std::vector<std::shared_ptr<StoredTensor>> tensors;
  tensors.reserve(chain.program->stored.size());
  for (const int constant : chain.program->stored)
    tensors.push_back(chain.constants[constant].source.tensor);
  ProgramTask task{.program = chain.program,
                   .tensors = tensors,
                   .inputs = chain.inputs,
                   .outputs = outputs,
                   .size = {chain.rows}};
  for (const Program::Packed& packed : chain.program->packed) {
    for (const Program::Packed::Part& part : packed.parts) {
      if (!part.constant) continue;
      const View& constant = chain.constants[*part.constant];
      REMUL_ASSIGN_OR_RETURN(Layout matrix,
                             constant.layout.BroadcastTo(part.size));
      task.unpacked.push_back({std::move(matrix), constant.source});
    }
  }
  for (int i = 0; i < std::ssize(ops); ++i) task.products.push_back({i, 0});
  return builder.AddProgram(task);
}

}  // namespace remul::server
