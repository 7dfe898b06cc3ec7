#include "server/program/graph.h"

#include <cmath>
#include <limits>
#include <span>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"

namespace remul::server {
namespace {

template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format,
                     const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

std::string ToString(const ValueType& type) {
  const char* const rows = type.pooled ? "sequences" : "rows";
  return type.is_integer()
             ? absl::StrFormat("%s[%s]", DTypeName(type.dtype), rows)
             : absl::StrFormat("%s[%s, %d]", DTypeName(type.dtype), rows,
                               type.width);
}

// The field of remul.v1.Node that it is.
const char* KindOf(const Node& node) {
  if (const auto* reduction = std::get_if<node::Reduction>(&node.kind)) {
    return reduction->code == RowAction::Code::kLayerNorm ? "layer_norm"
           : reduction->code == RowAction::Code::kRmsNorm ? "rms_norm"
           : reduction->code == RowAction::Code::kSoftmax ? "softmax"
                                                          : "normalize";
  }
  constexpr const char* kNames[std::variant_size_v<decltype(node.kind)>] = {
      "input", "matmul", "arithmetic", "activation", "",          "take",
      "slice", "concat", "cast",       "positions",  "attention", "pool"};
  return kNames[node.kind.index()];
}

// The names of a program's inputs, or those of its outputs.
class Names {
 public:
  absl::Status Add(const std::string& name) {
    if (name.empty() || std::ssize(name) > ProgramLimits::kNameBytes ||
        absl::c_any_of(name, [](char c) { return absl::ascii_iscntrl(c); })) {
      return Invalid(
          "name is %s; give from 1 to %d bytes without control characters",
          Quoted(name), ProgramLimits::kNameBytes);
    }
    if (!names_.insert(name).second)
      return Invalid("name is %s, as an earlier one is", Quoted(name));
    if (std::ssize(names_) <= ProgramLimits::kValues) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrFormat(
        "name is %s, one more than the limit of %d; join some with concat",
        Quoted(name), ProgramLimits::kValues));
  }
  bool empty() const { return names_.empty(); }

 private:
  absl::flat_hash_set<std::string> names_;
};

// Finds the type of one node's value.
class NodeChecker {
 public:
  using Type = absl::StatusOr<ValueType>;

  NodeChecker(const Graph& graph, std::span<const ValueType> earlier,
              Names& inputs)
      : graph_(graph),
        reads_(graph.nodes[earlier.size()].reads),
        earlier_(earlier),
        inputs_(inputs) {}

  Type operator()(const node::Input& input) {
    REMUL_RETURN_IF_ERROR(inputs_.Add(input.name));
    const auto [dtype, width, pooled] = input.type;
    if (dtype == DType::kI32 || dtype == DType::kI64) {
      if (width == 0) return input.type;
      return Invalid("width is %d, but a row has one integer; give 0", width);
    }
    if (!IsProgramFloat(dtype)) {
      return Invalid("data_type is %s; give f32, f16, bf16, i32 or i64",
                     DTypeName(dtype));
    }
    return WithWidth("width", input.type, width);
  }

  Type operator()(const node::Matmul& matmul) {
    REMUL_ASSIGN_OR_RETURN(ValueType x, Floats("x", 0));
    REMUL_ASSIGN_OR_RETURN(const Layout weight,
                           FloatConstant("weight", matmul.weight));
    if (weight.rank() != 2 || weight.shape()[0] != x.width ||
        weight.dtype() != x.dtype) {
      return Invalid(
          "weight is %s but x is %s; it needs a matrix of %s with %d rows",
          weight.ToString(), ToString(x), DTypeName(x.dtype), x.width);
    }
    REMUL_RETURN_IF_ERROR(CheckRow("bias", matmul.bias, weight.shape()[1]));
    if (matmul.emulated && x.dtype != DType::kF32)
      return Invalid("emulated is set but x is %s; it is for f32 alone",
                     ToString(x));
    if (matmul.widens) x.dtype = DType::kF32;
    return WithWidth("weight", x, weight.shape()[1]);
  }

  Type operator()(const node::Arithmetic& arithmetic) {
    REMUL_ASSIGN_OR_RETURN(const ValueType x, Floats("x", 0));
    REMUL_RETURN_IF_ERROR(CheckRow("constant", arithmetic.row, x.width));
    if (reads_.size() == 1) return x;
    REMUL_ASSIGN_OR_RETURN(const ValueType y, Floats("node", 1));
    if (y.dtype != x.dtype || y.pooled != x.pooled ||
        (y.width != x.width && y.width != 1 && x.width != 1)) {
      return Invalid(
          "node is %s but x is %s; they need one type, the same rows, and one "
          "width or the width 1",
          ToString(y), ToString(x));
    }
    return x.width == 1 ? y : x;
  }

  Type operator()(const node::Activation& /*activation*/) {
    return Floats("x", 0);
  }

  Type operator()(const node::Reduction& reduction) {
    REMUL_ASSIGN_OR_RETURN(const ValueType x, Floats("x", 0));
    REMUL_RETURN_IF_ERROR(CheckRow("gamma", reduction.gamma, x.width));
    REMUL_RETURN_IF_ERROR(CheckRow("beta", reduction.beta, x.width));
    if (std::isfinite(reduction.epsilon) && reduction.epsilon >= 0) return x;
    return Invalid("epsilon is %g; it must be finite, and zero or more",
                   reduction.epsilon);
  }

  Type operator()(const node::Take& take) {
    REMUL_ASSIGN_OR_RETURN(const ValueType ids, Read("ids", 0));
    if (!ids.is_integer())
      return Invalid("ids is %s; it needs integers", ToString(ids));
    REMUL_ASSIGN_OR_RETURN(const Layout table,
                           FloatConstant("table", take.table));
    constexpr int64_t kMostRows = std::numeric_limits<int32_t>::max();
    if (table.rank() != 2 || table.shape()[0] < 1 ||
        table.shape()[0] > kMostRows) {
      return Invalid("table is %s; it needs a matrix with from 1 to %d rows",
                     table.ToString(), kMostRows);
    }
    return WithWidth("table", {table.dtype()}, table.shape()[1]);
  }

  Type operator()(const node::Slice& slice) {
    REMUL_ASSIGN_OR_RETURN(const ValueType x, Floats("x", 0));
    if (slice.begin >= 0 && slice.begin < slice.end && slice.end <= x.width)
      return ValueType{x.dtype, slice.end - slice.begin, x.pooled};
    return Invalid(
        "begin is %d and end is %d, but x is %s; take one of its columns or "
        "more",
        slice.begin, slice.end, ToString(x));
  }

  Type operator()(const node::Concat& /*concat*/) {
    if (reads_.empty()) return Invalid("parts is empty; give one or more");
    REMUL_ASSIGN_OR_RETURN(const ValueType first, Floats("parts", 0));
    int64_t width = 0;
    for (size_t i = 0; i < reads_.size(); ++i) {
      REMUL_ASSIGN_OR_RETURN(const ValueType part, Floats("parts", i));
      if (part.dtype != first.dtype || part.pooled != first.pooled) {
        return Invalid(
            "parts[%d] is %s but the first is %s; they need one type and the "
            "same rows",
            i, ToString(part), ToString(first));
      }
      width += part.width;
    }
    return WithWidth("parts", first, width);
  }

  Type operator()(const node::Cast& cast) {
    REMUL_ASSIGN_OR_RETURN(const ValueType x, Floats("x", 0));
    if (IsProgramFloat(cast.dtype))
      return ValueType{cast.dtype, x.width, x.pooled};
    return Invalid("data_type is %s; give f32, f16 or bf16",
                   DTypeName(cast.dtype));
  }

  Type operator()(const node::Positions& /*positions*/) {
    return ValueType{DType::kI32, 0};
  }

  Type operator()(const node::Attention& attention) {
    REMUL_ASSIGN_OR_RETURN(const ValueType q, Unpooled("q", 0));
    for (const auto& [field, index] : {std::pair("k", 1), std::pair("v", 2)}) {
      REMUL_ASSIGN_OR_RETURN(const ValueType other, Read(field, index));
      if (other != q) {
        return Invalid("%s is %s but q is %s; they must be alike", field,
                       ToString(other), ToString(q));
      }
    }
    if (attention.heads < 1 || attention.heads > Attention::kMostHeads ||
        q.width % attention.heads != 0 ||
        q.width / attention.heads > Attention::kMostHeadWidth) {
      return Invalid(
          "heads is %d; it must be from 1 to %d, and divide q's %d columns "
          "into heads of at most %d",
          attention.heads, Attention::kMostHeads, q.width,
          Attention::kMostHeadWidth);
    }
    return q;
  }

  Type operator()(const node::Pool& /*pool*/) {
    REMUL_ASSIGN_OR_RETURN(const ValueType x, Unpooled("x", 0));
    return ValueType{x.dtype, x.width, /*pooled=*/true};
  }

 private:
  static Type WithWidth(const char* field, ValueType type, int64_t width) {
    type.width = width;
    if (width >= 1 && width <= ProgramLimits::kWidth) return type;
    return Invalid("%s gives rows of %d elements; they need from 1 to %d",
                   field, width, ProgramLimits::kWidth);
  }

  Type Read(const char* field, size_t index) const {
    const int node = reads_[index];
    if (node >= 0 && node < std::ssize(earlier_)) return earlier_[node];
    return Invalid(
        "%s is %d, but a node can only read those before it, of which there "
        "are %d",
        field, node, earlier_.size());
  }

  Type Floats(const char* field, size_t index) const {
    REMUL_ASSIGN_OR_RETURN(const ValueType type, Read(field, index));
    if (!type.is_integer()) return type;
    return Invalid("%s is %s, but only take reads integers", field,
                   ToString(type));
  }

  Type Unpooled(const char* field, size_t index) const {
    REMUL_ASSIGN_OR_RETURN(const ValueType type, Floats(field, index));
    if (!type.pooled) return type;
    return Invalid("%s is %s, which has been pooled already", field,
                   ToString(type));
  }

  absl::StatusOr<Layout> FloatConstant(const char* field, int index) const {
    if (index < 0 || index >= std::ssize(graph_.constants)) {
      return Invalid("%s is %d, but there are %d constants", field, index,
                     graph_.constants.size());
    }
    const Layout& layout = graph_.constants[index].layout;
    if (IsProgramFloat(layout.dtype())) return layout;
    return Invalid("%s is %s; it needs f32, f16 or bf16", field,
                   layout.ToString());
  }

  absl::Status CheckRow(const char* field, std::optional<int> index,
                        int64_t width) const {
    if (!index) return absl::OkStatus();
    REMUL_ASSIGN_OR_RETURN(const Layout row, FloatConstant(field, *index));
    if (row.shape() == Dims{width}) return absl::OkStatus();
    return Invalid("%s is %s; it needs the shape [%d], one for each column",
                   field, row.ToString(), width);
  }

  const Graph& graph_;
  const std::span<const int> reads_;
  const std::span<const ValueType> earlier_;
  Names& inputs_;
};

absl::Status CheckOutput(const Graph::Output& output,
                         std::span<const ValueType> types, Names& names) {
  REMUL_RETURN_IF_ERROR(names.Add(output.name));
  if (output.node < 0 || output.node >= std::ssize(types))
    return Invalid("node is %d, but there are %d", output.node, types.size());
  if (!types[output.node].is_integer()) return absl::OkStatus();
  return Invalid("node is %s, but only take reads integers",
                 ToString(types[output.node]));
}

}  // namespace

absl::StatusOr<std::vector<ValueType>> CheckGraph(const Graph& graph) {
  std::vector<ValueType> types;
  types.reserve(graph.nodes.size());
  Names inputs;
  for (const Node& node : graph.nodes) {
    const NodeChecker::Type type =
        std::visit(NodeChecker(graph, types, inputs), node.kind);
    if (!type.ok()) {
      return In(absl::StrCat("nodes[", types.size(), "]").c_str(),
                In(KindOf(node), type.status()));
    }
    types.push_back(*type);
  }
  if (inputs.empty()) return Invalid("nodes has no input; give one or more");
  if (graph.outputs.empty())
    return Invalid("outputs is empty; give one or more");
  Names outputs;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    if (absl::Status status = CheckOutput(graph.outputs[i], types, outputs);
        !status.ok())
      return In(absl::StrCat("outputs[", i, "]").c_str(), status);
  }
  return types;
}

}  // namespace remul::server
