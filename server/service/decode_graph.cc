#include "server/service/decode_graph.h"

#include <optional>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"
#include "server/service/decoder.h"

namespace remul::server {
namespace {

using Code = RowAction::Code;
using Decoded = absl::StatusOr<Node>;

absl::Status NoChoice(const char* field, int value, const char* type) {
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is %d, which is no choice here; see remul.v1.%s",
                      field, value, type));
}

std::optional<int> Optional(bool given, int constant) {
  return given ? std::optional(constant) : std::nullopt;
}

Decoded Decode(const v1::InputNode& input) {
  REMUL_ASSIGN_OR_RETURN(const DType dtype,
                         FromWire(input.data_type(), "data_type"));
  Decoded decoded(absl::in_place);
  decoded->kind = node::Input{input.name(), {dtype, input.width()}};
  return decoded;
}

Decoded Decode(const v1::MatmulNode& matmul) {
  if (!v1::Function_IsValid(matmul.activation()))
    return NoChoice("activation", matmul.activation(), "Function");
  return Node{
      node::Matmul{.weight = matmul.weight(),
                   .bias = Optional(matmul.has_bias(), matmul.bias()),
                   .function = static_cast<Function>(matmul.activation()),
                   .emulated = matmul.emulated()},
      {matmul.x()}};
}

Decoded Decode(const v1::ArithmeticNode& arithmetic) {
  constexpr Code kCodes[] = {Code::kAdd, Code::kSubtract, Code::kSubtractFrom,
                             Code::kMultiply};
  const int op = arithmetic.op();
  if (op < v1::OPERATOR_ADD || op > v1::OPERATOR_MULTIPLY)
    return NoChoice("op", op, "Operator");
  if (arithmetic.y_case() == v1::ArithmeticNode::Y_NOT_SET)
    return absl::InvalidArgumentError(
        "y is missing; give node, constant or number");
  Node node{node::Arithmetic{
                kCodes[op - v1::OPERATOR_ADD],
                Optional(arithmetic.has_constant(), arithmetic.constant()),
                arithmetic.number()},
            {arithmetic.x()}};
  if (arithmetic.has_node()) node.reads.push_back(arithmetic.node());
  return node;
}

Decoded Decode(const v1::ActivationNode& activation) {
  if (activation.function() == v1::FUNCTION_UNSPECIFIED ||
      !v1::Function_IsValid(activation.function()))
    return NoChoice("function", activation.function(), "Function");
  return Node{node::Activation{static_cast<Function>(activation.function())},
              {activation.x()}};
}

Decoded Decode(const v1::NormNode& norm, Code code) {
  return Node{
      node::Reduction{code, Optional(norm.has_gamma(), norm.gamma()),
                      Optional(norm.has_beta(), norm.beta()), norm.epsilon()},
      {norm.x()}};
}

Decoded Decode(const v1::RowNode& row, Code code) {
  return Node{node::Reduction{code}, {row.x()}};
}

Decoded Decode(const v1::TakeNode& take) {
  return Node{node::Take{take.table()}, {take.ids()}};
}

Decoded Decode(const v1::SliceNode& slice) {
  return Node{node::Slice{slice.begin(), slice.end()}, {slice.x()}};
}

Decoded Decode(const v1::ConcatNode& concat) {
  return Node{node::Concat{}, {concat.parts().begin(), concat.parts().end()}};
}

Decoded Decode(const v1::CastNode& cast) {
  REMUL_ASSIGN_OR_RETURN(const DType dtype,
                         FromWire(cast.data_type(), "data_type"));
  return Node{node::Cast{dtype}, {cast.x()}};
}

Decoded Decode(const v1::PositionsNode& /*positions*/) {
  Decoded decoded(absl::in_place);
  decoded->kind = node::Positions{};
  return decoded;
}

Decoded Decode(const v1::AttentionNode& attention) {
  return Node{node::Attention{attention.heads(), attention.causal()},
              {attention.q(), attention.k(), attention.v()}};
}

Decoded Decode(const v1::PoolNode& pool) {
  if (pool.pooling() == v1::POOLING_UNSPECIFIED ||
      !v1::Pooling_IsValid(pool.pooling()))
    return NoChoice("pooling", pool.pooling(), "Pooling");
  return Node{node::Pool{static_cast<Pooling::Kind>(pool.pooling())},
              {pool.x()}};
}

template <typename Message, typename... More>
Decoded DecodeKind(const char* field, const Message& message, More... more) {
  REMUL_RETURN_IF_ERROR(In(field, CheckKnown(message)));
  return In(field, Decode(message, more...));
}

Decoded DecodeNode(const v1::Node& node) {
  REMUL_RETURN_IF_ERROR(CheckKnown(node));
  switch (node.kind_case()) {
    case v1::Node::kInput:
      return DecodeKind("input", node.input());
    case v1::Node::kMatmul:
      return DecodeKind("matmul", node.matmul());
    case v1::Node::kArithmetic:
      return DecodeKind("arithmetic", node.arithmetic());
    case v1::Node::kActivation:
      return DecodeKind("activation", node.activation());
    case v1::Node::kLayerNorm:
      return DecodeKind("layer_norm", node.layer_norm(), Code::kLayerNorm);
    case v1::Node::kRmsNorm:
      return DecodeKind("rms_norm", node.rms_norm(), Code::kRmsNorm);
    case v1::Node::kSoftmax:
      return DecodeKind("softmax", node.softmax(), Code::kSoftmax);
    case v1::Node::kNormalize:
      return DecodeKind("normalize", node.normalize(), Code::kNormalize);
    case v1::Node::kTake:
      return DecodeKind("take", node.take());
    case v1::Node::kSlice:
      return DecodeKind("slice", node.slice());
    case v1::Node::kConcat:
      return DecodeKind("concat", node.concat());
    case v1::Node::kCast:
      return DecodeKind("cast", node.cast());
    case v1::Node::kPositions:
      return DecodeKind("positions", node.positions());
    case v1::Node::kAttention:
      return DecodeKind("attention", node.attention());
    case v1::Node::kPool:
      return DecodeKind("pool", node.pool());
    case v1::Node::KIND_NOT_SET:
      break;
  }
  return absl::InvalidArgumentError("kind is missing; see remul.v1.Node");
}

absl::Status CheckCount(const char* field, int64_t count, int limit) {
  if (count <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s has %d entries but the limit is %d", field, count, limit));
}

}  // namespace

absl::StatusOr<Graph> DecodeGraph(const v1::Program& message) {
  REMUL_RETURN_IF_ERROR(CheckKnown(message));
  // Each part of a concatenation is a launch.
  int64_t nodes = 0;
  for (const v1::Node& node : message.nodes())
    nodes += std::max(1, node.concat().parts_size());
  REMUL_RETURN_IF_ERROR(CheckCount("nodes", nodes, ProgramLimits::kNodes));
  REMUL_RETURN_IF_ERROR(CheckCount("constants", message.constants_size(),
                                   ProgramLimits::kConstants));
  REMUL_RETURN_IF_ERROR(
      CheckCount("outputs", message.outputs_size(), ProgramLimits::kValues));
  Graph graph;
  for (const v1::Node& node : message.nodes()) {
    Decoded decoded = DecodeNode(node);
    if (!decoded.ok())
      return In(absl::StrCat("nodes[", graph.nodes.size(), "]").c_str(),
                decoded.status());
    graph.nodes.push_back(*std::move(decoded));
  }
  for (const v1::ProgramOutput& output : message.outputs()) {
    REMUL_RETURN_IF_ERROR(In("outputs", CheckKnown(output)));
    graph.outputs.push_back({output.name(), output.node()});
  }
  return graph;
}

}  // namespace remul::server
