#include "remul/program.h"

#include <type_traits>

#include "client/cpp/graph.h"
#include "client/cpp/request/ops.h"
#include "common/wire.h"

namespace remul {

using internal::Graph;

int Graph::IndexOf(const ProgramValue& value) {
  if (&Of(value) != this) {
    status.Update(absl::InvalidArgumentError(
        absl::StrCat("a value of another program is used at or after nodes[",
                     message.nodes_size() - 1, "]")));
  }
  return value.index();
}

int Graph::IndexOf(const Operand& constant) {
  // The server keeps one copy of a constant that several nodes read.
  const auto is_same = [&](const Operand& known) {
    const View* a = known.host();
    const View* b = constant.host();
    return a != nullptr && b != nullptr
               ? a->data() == b->data() && a->geometry() == b->geometry()
               : known.stored() != nullptr &&
                     known.stored() == constant.stored();
  };
  const auto index =
      std::ranges::find_if(constants, is_same) - constants.begin();
  if (index == std::ssize(constants)) constants.push_back(constant);
  return static_cast<int>(index);
}

namespace {

static_assert(static_cast<int>(Function::kSigmoid) == v1::FUNCTION_SIGMOID);
static_assert(static_cast<int>(Pooling::kLast) + 1 == v1::POOLING_LAST);

template <typename Y>
ProgramValue Combine(const ProgramValue& x, v1::Operator op, const Y& y) {
  Graph& graph = Graph::Of(x);
  return graph.Add([&](v1::Node& node) {
    v1::ArithmeticNode& arithmetic = *node.mutable_arithmetic();
    arithmetic.set_x(x.index());
    arithmetic.set_op(op);
    if constexpr (std::is_same_v<Y, float>) {
      arithmetic.set_number(y);
    } else if constexpr (std::is_same_v<Y, Operand>) {
      arithmetic.set_constant(graph.IndexOf(y));
    } else {
      arithmetic.set_node(graph.IndexOf(y));
    }
  });
}

// Adds a node of the `kind` that reads `x`, and has `fill` set the rest of it.
template <typename Kind, typename Fill>
ProgramValue Read(Graph& graph, const ProgramValue& x,
                  Kind* (v1::Node::*kind)(), const Fill& fill) {
  return graph.Add([&](v1::Node& node) {
    Kind& message = *(node.*kind)();
    message.set_x(graph.IndexOf(x));
    fill(message);
  });
}

ProgramValue Norm(Graph& graph, const ProgramValue& x,
                  v1::NormNode* (v1::Node::*kind)(),
                  const NormOptions& options) {
  return Read(graph, x, kind, [&](v1::NormNode& norm) {
    if (options.gamma) norm.set_gamma(graph.IndexOf(*options.gamma));
    if (options.beta) norm.set_beta(graph.IndexOf(*options.beta));
    norm.set_epsilon(options.epsilon);
  });
}

}  // namespace

ProgramValue ProgramValue::Slice(int64_t begin, int64_t end) const {
  return Read(*graph_, *this, &v1::Node::mutable_slice, [&](auto& slice) {
    slice.set_begin(begin);
    slice.set_end(end);
  });
}

ProgramValue ProgramValue::operator+(const ProgramValue& y) const {
  return Combine(*this, v1::OPERATOR_ADD, y);
}
ProgramValue ProgramValue::operator-(const ProgramValue& y) const {
  return Combine(*this, v1::OPERATOR_SUBTRACT, y);
}
ProgramValue ProgramValue::operator*(const ProgramValue& y) const {
  return Combine(*this, v1::OPERATOR_MULTIPLY, y);
}
ProgramValue ProgramValue::operator+(float y) const {
  return Combine(*this, v1::OPERATOR_ADD, y);
}
ProgramValue ProgramValue::operator-(float y) const {
  return Combine(*this, v1::OPERATOR_SUBTRACT, y);
}
ProgramValue ProgramValue::operator*(float y) const {
  return Combine(*this, v1::OPERATOR_MULTIPLY, y);
}
ProgramValue ProgramValue::operator+(const Operand& y) const {
  return Combine(*this, v1::OPERATOR_ADD, y);
}
ProgramValue ProgramValue::operator-(const Operand& y) const {
  return Combine(*this, v1::OPERATOR_SUBTRACT, y);
}
ProgramValue ProgramValue::operator*(const Operand& y) const {
  return Combine(*this, v1::OPERATOR_MULTIPLY, y);
}
ProgramValue operator-(float y, const ProgramValue& x) {
  return Combine(x, v1::OPERATOR_SUBTRACT_FROM, y);
}
ProgramValue operator-(const Operand& y, const ProgramValue& x) {
  return Combine(x, v1::OPERATOR_SUBTRACT_FROM, y);
}

Program::Program() : graph_(std::make_shared<Graph>()) {}

ProgramValue Program::Input(const std::string& name, DType dtype,
                            int64_t width) {
  graph_->status.Update(internal::CheckText("an input's name", name));
  return graph_->Add([&](v1::Node& node) {
    v1::InputNode& input = *node.mutable_input();
    input.set_name(name);
    input.set_data_type(ToWire(dtype));
    input.set_width(width);
  });
}

void Program::Output(const std::string& name, const ProgramValue& value) {
  graph_->status.Update(internal::CheckText("an output's name", name));
  v1::ProgramOutput& output = *graph_->message.add_outputs();
  output.set_name(name);
  output.set_node(graph_->IndexOf(value));
}

ProgramValue Program::Matmul(const ProgramValue& x, const Operand& weight,
                             const LinearOptions& options) {
  if (options.precision == Precision::kTf32) {
    graph_->status.Update(absl::InvalidArgumentError(
        "precision is kTf32, but a program takes only kFull or kEmulated"));
  }
  return Read(*graph_, x, &v1::Node::mutable_matmul, [&](auto& matmul) {
    matmul.set_emulated(options.precision == Precision::kEmulated);
    matmul.set_weight(graph_->IndexOf(weight));
    if (options.bias) matmul.set_bias(graph_->IndexOf(*options.bias));
    matmul.set_activation(static_cast<v1::Function>(options.activation));
  });
}

ProgramValue Program::Activation(const ProgramValue& x, Function function) {
  return Read(*graph_, x, &v1::Node::mutable_activation, [&](auto& activation) {
    activation.set_function(static_cast<v1::Function>(function));
  });
}

ProgramValue Program::LayerNorm(const ProgramValue& x,
                                const NormOptions& options) {
  return Norm(*graph_, x, &v1::Node::mutable_layer_norm, options);
}

ProgramValue Program::RmsNorm(const ProgramValue& x,
                              const NormOptions& options) {
  return Norm(*graph_, x, &v1::Node::mutable_rms_norm, options);
}

ProgramValue Program::Softmax(const ProgramValue& x) {
  return Read(*graph_, x, &v1::Node::mutable_softmax, [](auto&) {});
}

ProgramValue Program::Normalize(const ProgramValue& x) {
  return Read(*graph_, x, &v1::Node::mutable_normalize, [](auto&) {});
}

ProgramValue Program::Take(const Operand& table, const ProgramValue& ids) {
  return graph_->Add([&](v1::Node& node) {
    node.mutable_take()->set_table(graph_->IndexOf(table));
    node.mutable_take()->set_ids(graph_->IndexOf(ids));
  });
}

ProgramValue Program::Concat(const std::vector<ProgramValue>& parts) {
  return graph_->Add([&](v1::Node& node) {
    v1::ConcatNode& concat = *node.mutable_concat();
    for (const ProgramValue& part : parts)
      concat.add_parts(graph_->IndexOf(part));
  });
}

ProgramValue Program::Cast(const ProgramValue& x, DType dtype) {
  return Read(*graph_, x, &v1::Node::mutable_cast,
              [&](auto& cast) { cast.set_data_type(ToWire(dtype)); });
}

ProgramValue Program::Positions() {
  return graph_->Add([](v1::Node& node) { node.mutable_positions(); });
}

ProgramValue Program::Attention(const ProgramValue& q, const ProgramValue& k,
                                const ProgramValue& v, int heads, bool causal) {
  return graph_->Add([&](v1::Node& node) {
    v1::AttentionNode& attention = *node.mutable_attention();
    attention.set_q(graph_->IndexOf(q));
    attention.set_k(graph_->IndexOf(k));
    attention.set_v(graph_->IndexOf(v));
    attention.set_heads(heads);
    attention.set_causal(causal);
  });
}

ProgramValue Program::Pool(const ProgramValue& x, Pooling pooling) {
  return Read(*graph_, x, &v1::Node::mutable_pool, [&](auto& pool) {
    pool.set_pooling(static_cast<v1::Pooling>(static_cast<int>(pooling) + 1));
  });
}

}  // namespace remul
