// A product, an attention or a pool becomes an instruction at once. A node that
// works row by row adds actions to a RowPass that stays pending, so that the
// next such node can go on with it; it is emitted when something needs its
// value in memory.

#include "server/program/compile.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "common/status_macros.h"
#include "server/program/arena.h"
#include "server/program/constants.h"
#include "server/program/cost.h"

namespace remul::server {
namespace {

using Code = RowAction::Code;
using Pass = instruction::MapRows;

// The most that one node adds to a pass, with the stores before and after it.
constexpr size_t kMostActionsOfNode = 5;
// A larger weight keeps a device busy by itself, and is not worth a copy.
constexpr int64_t kMostJoinedBytes = int64_t{64} << 20;

// How often each node's value is read, on the way to an output.
std::vector<int> CountUses(const Graph& graph) {
  std::vector<int> uses(graph.nodes.size());
  for (const Graph::Output& output : graph.outputs) ++uses[output.node];
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    if (uses[i] == 0) continue;
    for (const int read : graph.nodes[i].reads) ++uses[read];
  }
  return uses;
}

// Makes a bias or an activation that alone follows a product a part of it.
void FoldEpilogues(Graph& graph) {
  const std::vector<int> uses = CountUses(graph);
  for (Node& node : graph.nodes) {
    if (node.reads.size() != 1 || uses[node.reads[0]] != 1) continue;
    Node product = graph.nodes[node.reads[0]];
    auto* matmul = std::get_if<node::Matmul>(&product.kind);
    if (matmul == nullptr || matmul->function != Function::kNone) continue;
    const auto* sum = std::get_if<node::Arithmetic>(&node.kind);
    if (sum != nullptr && sum->code == Code::kAdd && sum->row &&
        !matmul->bias) {
      matmul->bias = sum->row;
    } else if (const auto* activation =
                   std::get_if<node::Activation>(&node.kind)) {
      matmul->function = activation->function;
    } else {
      continue;
    }
    node = std::move(product);
  }
}

class Compiler {
 public:
  Compiler(const Graph& graph, std::vector<ValueType> types, Origin origin,
           const DeviceTraits& traits)
      : graph_(graph),
        types_(std::move(types)),
        uses_(CountUses(graph)),
        origin_(origin),
        traits_(traits),
        values_(types_.size()),
        constants_(graph.constants, traits.alignment, program_) {}

  Program Run() && {
    for (node_ = 0; node_ < std::ssize(graph_.nodes); ++node_) {
      const auto& kind = graph_.nodes[node_].kind;
      if (uses_[node_] > 0 || std::holds_alternative<node::Input>(kind))
        std::visit([this](const auto& node) { Add(node); }, kind);
    }
    for (const auto& [name, node] : graph_.outputs)
      program_.outputs.push_back({name, types_[node], InMemory(node)});
    return std::move(program_);
  }

 private:
  struct Value {
    Location location;
    // Its rows go on with zeros, as a product needs them to.
    bool zero_padded = false;
    // The pass that ends with it, until that is emitted or continued.
    std::optional<Pass> pending;
    // The node that continued that pass.
    std::optional<int> successor;
    // For an input: its index in Program::inputs.
    std::optional<size_t> input;
  };

  // What a product's own launch does with its sums.
  struct Epilogue {
    bool operator==(const Epilogue&) const = default;

    // It leaves them in f32, and a pass does all the rest.
    bool deferred;
    Activation activation;
  };

  void Add(const node::Input& input) {
    values_[node_].input = program_.inputs.size();
    Program::Port& port = program_.inputs.emplace_back();
    port = {input.name, input.type};
    if (uses_[node_] == 0) return;
    if (input.type.is_integer()) {
      port.column = program_.columns++;
    } else {
      port.location = values_[node_].location = NewBuffer(input.type);
    }
  }

  void Add(const node::Matmul& matmul) {
    // It may have been joined to an earlier one.
    if (!values_[node_].location.exists()) Multiply(Siblings());
    const Epilogue epilogue = EpilogueOf(node_);
    Pass pass = Loading(node_);
    if (epilogue.deferred && matmul.bias)
      pass.actions.push_back({Code::kAdd, constants_.PlaceRows(*matmul.bias)});
    if (matmul.function != Function::kNone &&
        epilogue.activation == Activation::kNone)
      pass.actions.push_back(
          {.code = Code::kApply, .function = matmul.function});
    if (pass.actions.size() == 1) return;
    if (origin_ == Origin::kChain) Round(pass);
    values_[node_] = {.pending = std::move(pass)};
  }

  void Add(const node::Arithmetic& arithmetic) {
    Pass::Action action{.code = arithmetic.code,
                        .number = std::bit_cast<uint32_t>(arithmetic.number)};
    int x = Read(0);
    if (arithmetic.row) action.operand = constants_.PlaceRows(*arithmetic.row);
    if (graph_.nodes[node_].reads.size() == 2) {
      int y = Read(1);
      if (std::pair(types_[x].width, PendingActions(x)) <
          std::pair(types_[y].width, PendingActions(y))) {
        std::swap(x, y);
        action.code = action.code == Code::kSubtract       ? Code::kSubtractFrom
                      : action.code == Code::kSubtractFrom ? Code::kSubtract
                                                           : action.code;
      }
      if (uses_[y] == 1 && PendingActions(y) == 1) {
        action.operand = values_[y].pending->actions[0].operand;
        action.ids = values_[y].pending->actions[0].ids;
      } else {
        action.operand = InMemory(y);
      }
      action.repeats = types_[y].width != types_[x].width;
    }
    Continue(x).actions.push_back(action);
  }

  void Add(const node::Activation& activation) {
    Continue(Read(0)).actions.push_back(
        {.code = Code::kApply, .function = activation.function});
  }

  void Add(const node::Reduction& reduction) {
    if (types_[node_].width > RowPass::kMostFusedWidth) InMemory(Read(0));
    auto& actions = Continue(Read(0)).actions;
    actions.push_back({.code = reduction.code,
                       .number = std::bit_cast<uint32_t>(reduction.epsilon)});
    if (reduction.gamma)
      actions.push_back(
          {Code::kMultiply, constants_.PlaceRows(*reduction.gamma)});
    if (reduction.beta)
      actions.push_back({Code::kAdd, constants_.PlaceRows(*reduction.beta)});
  }

  void Add(const node::Take& take) {
    const std::optional<size_t> input = values_[Read(0)].input;
    int64_t& limit =
        input ? program_.inputs[*input].limit : program_.max_length;
    limit = std::min(limit, graph_.constants[take.table].layout.shape()[0]);
    values_[node_].pending = Pass{
        types_[node_].width,
        {{.code = Code::kLoad,
          .operand = constants_.PlaceRows(take.table),
          .ids = input ? program_.inputs[*input].column : program_.positions}}};
  }

  void Add(const node::Slice& slice) {
    values_[node_].location = InMemory(Read(0));
    values_[node_].location.offset += slice.begin;
  }

  void Add(const node::Concat& /*concat*/) {
    Location next = values_[node_].location = NewBuffer(types_[node_]);
    for (const int part : graph_.nodes[node_].reads) {
      Continue(part).actions.push_back({Code::kStore, next});
      Emit(*std::exchange(values_[node_].pending, std::nullopt), node_);
      next.offset += types_[part].width;
    }
  }

  void Add(const node::Cast& /*cast*/) { Round(Continue(Read(0))); }

  void Add(const node::Positions& /*positions*/) {
    if (!program_.positions) program_.positions = program_.columns++;
  }

  void Add(const node::Attention& attention) {
    program_.attends = true;
    program_.max_length =
        std::min(program_.max_length, ProgramLimits::kAttentionRows);
    values_[node_].location = NewBuffer(types_[node_]);
    Emit(
        instruction::Attend{
            Aligned(Read(0)), Aligned(Read(1)), Aligned(Read(2)),
            values_[node_].location, attention.heads,
            static_cast<int>(types_[node_].width / attention.heads),
            attention.causal},
        node_);
  }

  void Add(const node::Pool& pool) {
    program_.pools = true;
    values_[node_].location = NewBuffer(types_[node_]);
    Emit(instruction::Pool{InMemory(Read(0)), values_[node_].location,
                           pool.kind, types_[node_].width},
         node_);
  }

  const node::Matmul& MatmulOf(int node) const {
    return std::get<node::Matmul>(graph_.nodes[node].kind);
  }

  Epilogue EpilogueOf(int node) const {
    const auto& [weight, bias, function, widens, tf32, emulated] =
        MatmulOf(node);
    // The library's GELU is only as exact as a half type.
    const bool halves = types_[node].dtype != DType::kF32;
    const Activation activation =
        function == Function::kRelu             ? Activation::kRelu
        : function == Function::kGelu && halves ? Activation::kGelu
                                                : Activation::kNone;
    const bool deferred =
        !traits_.fuses
            ? bias || function != Function::kNone
            : (bias &&
               graph_.constants[*bias].layout.dtype() != types_[node].dtype) ||
                  (origin_ == Origin::kChain && function != Function::kNone &&
                   activation == Activation::kNone);
    return {deferred, deferred ? Activation::kNone : activation};
  }

  // The present product, and the later ones that can run as one with it.
  std::vector<int> Siblings() const {
    const auto may_join = [&](int node) {
      return origin_ == Origin::kProgram &&
             types_[node].width % RowPass::kPadding == 0 &&
             graph_.constants[MatmulOf(node).weight].layout.bytes() <=
                 kMostJoinedBytes;
    };
    std::vector<int> siblings = {node_};
    if (uses_[Read(0)] == 1 || !may_join(node_)) return siblings;
    int64_t width = types_[node_].width;
    for (int other = node_ + 1; other < std::ssize(graph_.nodes); ++other) {
      const Node& node = graph_.nodes[other];
      if (uses_[other] > 0 && std::holds_alternative<node::Matmul>(node.kind) &&
          node.reads[0] == Read(0) && !values_[other].location.exists() &&
          may_join(other) && EpilogueOf(other) == EpilogueOf(node_) &&
          MatmulOf(other).emulated == MatmulOf(node_).emulated &&
          width + types_[other].width <= ProgramLimits::kWidth) {
        siblings.push_back(other);
        width += types_[other].width;
      }
    }
    return siblings;
  }

  // Emits one product, whose columns are the values of `nodes`.
  void Multiply(const std::vector<int>& nodes) {
    const Epilogue epilogue = EpilogueOf(node_);
    ValueType sums{epilogue.deferred ? DType::kF32 : types_[node_].dtype, 0,
                   types_[node_].pooled};
    std::vector<ConstantPlacer::Columns> parts;
    for (const int node : nodes) {
      parts.push_back({MatmulOf(node).weight,
                       epilogue.deferred ? std::nullopt : MatmulOf(node).bias});
      sums.width += types_[node].width;
    }
    const ValueType& x = types_[Read(0)];
    const int64_t k = constants_.Padded(x.width, x.dtype);
    const ConstantPlacer::Weight weight = constants_.PlaceWeight(parts);
    Location out = NewBuffer(sums);
    Emit(instruction::Matmul{.x = Aligned(Read(0), /*zero_padded=*/k > x.width),
                             .weight = weight.location,
                             .bias = constants_.PlaceBias(parts),
                             .out = out,
                             .k = k,
                             .n = constants_.Padded(sums.width, x.dtype),
                             .column_major = weight.column_major,
                             .activation = epilogue.activation,
                             .tf32 = MatmulOf(node_).tf32,
                             .emulated = MatmulOf(node_).emulated},
         node_);
    program_.emulates |= MatmulOf(node_).emulated;
    for (const int node : nodes) {
      values_[node].location = out;
      out.offset += types_[node].width;
    }
  }

  int Read(int index) const { return graph_.nodes[node_].reads[index]; }

  size_t PendingActions(int node) const {
    return values_[node].pending ? values_[node].pending->actions.size() : 0;
  }

  Location NewBuffer(const ValueType& type) {
    const int64_t pitch = RoundUp(type.width, RowPass::kPadding);
    program_.buffers.push_back(
        {.area = type.pooled ? Buffer::Area::kSequences : Buffer::Area::kRows,
         .row_bytes = pitch * SizeOf(type.dtype)});
    return {static_cast<int>(program_.buffers.size()) - 1, type.dtype, 0,
            pitch};
  }

  template <typename Kind>
  void Emit(Kind kind, int node) {
    program_.instructions.push_back({std::move(kind), types_[node].pooled});
  }

  Pass Loading(int node) {
    return {types_[node].width, {{Code::kLoad, InMemory(node)}}};
  }

  void Round(Pass& pass) const {
    if (types_[node_].dtype != DType::kF32)
      pass.actions.push_back({Code::kRound, {.dtype = types_[node_].dtype}});
  }

  // Has `pass`, which ends with the node's value, store it in a new buffer.
  void Store(Pass& pass, int node) {
    values_[node].location = NewBuffer(types_[node]);
    values_[node].zero_padded = true;
    pass.actions.push_back({.code = Code::kStore,
                            .operand = values_[node].location,
                            .pads = true});
  }

  // Gives the present node a pending pass that ends with the value of `node`.
  Pass& Continue(int node) {
    Value& value = values_[node];
    if (!value.pending ||
        PendingActions(node) + kMostActionsOfNode > RowPass::kMostActions)
      return values_[node_].pending.emplace(Loading(node));
    Pass& pass = values_[node_].pending.emplace(
        *std::exchange(value.pending, std::nullopt));
    if (uses_[node] > 1) Store(pass, node);
    value.successor = node_;
    return pass;
  }

  // Where the node's value is, once the instructions so far have run.
  Location InMemory(int node) {
    int last = node;
    while (values_[last].successor) last = *values_[last].successor;
    if (auto pass = std::exchange(values_[last].pending, std::nullopt)) {
      Store(*pass, last);
      Emit(*std::move(pass), last);
    }
    return values_[node].location;
  }

  // The same, at the device's alignment: a copy, if need be.
  Location Aligned(int node, bool zero_padded = false) {
    const Location location = InMemory(node);
    if (constants_.Padded(location.offset, location.dtype) == location.offset &&
        (values_[node].zero_padded || !zero_padded))
      return location;
    Pass copy = Loading(node);
    Store(copy, node);
    Emit(std::move(copy), node);
    return values_[node].location;
  }

  const Graph& graph_;
  const std::vector<ValueType> types_;
  const std::vector<int> uses_;
  const Origin origin_;
  const DeviceTraits& traits_;
  Program program_;
  std::vector<Value> values_;
  ConstantPlacer constants_;
  // The one that is being added.
  int node_ = 0;
};

}  // namespace

absl::StatusOr<Program> Compile(Graph graph, Origin origin,
                                const DeviceTraits& traits) {
  REMUL_ASSIGN_OR_RETURN(std::vector<ValueType> types, CheckGraph(graph));
  FoldEpilogues(graph);
  Program program = Compiler(graph, std::move(types), origin, traits).Run();
  PlanArena(program);
  EstimateCosts(program, traits);
  return program;
}

}  // namespace remul::server
