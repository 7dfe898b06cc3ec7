#include "tests/integration/program_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "absl/strings/str_format.h"
#include "tests/integration/wire_client.h"

namespace remul {
namespace {

using absl::StrFormat;
using server::Values;

constexpr DType kFloats[] = {DType::kF32, DType::kF16, DType::kBF16};
constexpr int64_t kWidths[] = {1, 3, 8, 12, 16, 24, 33, 64, 67, 96, 264};

double Rounded(double value, DType dtype) {
  std::byte bits[8];
  server::Encode(value, dtype, bits);
  return server::Decode(dtype, bits);
}

double Apply(v1::Function function, double x) {
  switch (function) {
    case v1::FUNCTION_RELU:
      return x < 0 ? 0 : x;
    case v1::FUNCTION_GELU:
      return x / 2 *
             (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case v1::FUNCTION_GELU_ERF:
      return x / 2 * (1 + std::erf(x / std::sqrt(2)));
    case v1::FUNCTION_SILU:
      return x / (1 + std::exp(-x));
    case v1::FUNCTION_TANH:
      return std::tanh(x);
    case v1::FUNCTION_SIGMOID:
      return 1 / (1 + std::exp(-x));
    default:
      return x;
  }
}

std::span<const double> RowOf(const Values& values, int64_t row) {
  const int64_t width = values.shape.back();
  return {values.data.data() + row * width, static_cast<size_t>(width)};
}

void Softmax(std::span<double> x) {
  const double most = *std::max_element(x.begin(), x.end());
  double sum = 0;
  for (double& value : x) sum += value = std::exp(value - most);
  for (double& value : x) value /= sum;
}

// Computes one row of a node's value.
struct RowEvaluator {
  void Evaluate(const v1::Node& node) const {
    switch (node.kind_case()) {
      case v1::Node::kMatmul:
        return Multiply(node.matmul());
      case v1::Node::kArithmetic:
        return Calculate(node.arithmetic());
      case v1::Node::kActivation:
        Load(node.activation().x());
        for (double& value : out)
          value = Apply(node.activation().function(), value);
        return;
      case v1::Node::kLayerNorm:
        return Norm(node.layer_norm(), true);
      case v1::Node::kRmsNorm:
        return Norm(node.rms_norm(), false);
      case v1::Node::kSoftmax:
        Load(node.softmax().x());
        return Softmax(out);
      case v1::Node::kNormalize: {
        Load(node.normalize().x());
        const double norm = std::max(std::sqrt(Squares()), 1e-12);
        for (double& value : out) value /= norm;
        return;
      }
      case v1::Node::kTake:
        std::ranges::copy(
            RowOf(constants[node.take().table()],
                  std::lround(values[node.take().ids()].data[row])),
            out.begin());
        return;
      case v1::Node::kSlice:
        return Load(node.slice().x(), node.slice().begin());
      case v1::Node::kConcat: {
        auto next = out.begin();
        for (const int part : node.concat().parts())
          next = std::ranges::copy(RowOf(values[part], row), next).out;
        return;
      }
      case v1::Node::kCast:
        return Load(node.cast().x());
      case v1::Node::kPositions:
        out[0] = static_cast<double>(row - begin);
        return;
      case v1::Node::kAttention:
        return Attend(node.attention());
      default:
        return Pool(node.pool());
    }
  }

  void Load(int x, int64_t first = 0) const {
    std::copy_n(RowOf(values[x], row).begin() + first, out.size(), out.begin());
  }
  double Squares() const {
    return std::inner_product(out.begin(), out.end(), out.begin(), 0.0);
  }

  void Multiply(const v1::MatmulNode& matmul) const {
    const auto x = RowOf(values[matmul.x()], row);
    if (matmul.has_bias())
      std::ranges::copy(constants[matmul.bias()].data, out.begin());
    const double* weight = constants[matmul.weight()].data.data();
    for (const double factor : x) {
      for (double& value : out) value += factor * *weight++;
    }
    for (double& value : out) value = Apply(matmul.activation(), value);
  }

  void Calculate(const v1::ArithmeticNode& node) const {
    const double number = node.number();
    const auto xs = RowOf(values[node.x()], row);
    const auto ys = node.has_node()       ? RowOf(values[node.node()], row)
                    : node.has_constant() ? RowOf(constants[node.constant()], 0)
                                          : std::span(&number, 1);
    for (size_t j = 0; j < out.size(); ++j) {
      const double x = xs[j % xs.size()];
      const double y = ys[j % ys.size()];
      out[j] = node.op() == v1::OPERATOR_ADD        ? x + y
               : node.op() == v1::OPERATOR_SUBTRACT ? x - y
               : node.op() == v1::OPERATOR_MULTIPLY ? x * y
                                                    : y - x;
    }
  }

  void Norm(const v1::NormNode& norm, bool centred) const {
    Load(norm.x());
    const auto count = static_cast<double>(out.size());
    const double mean =
        centred ? std::accumulate(out.begin(), out.end(), 0.0) / count : 0;
    for (double& value : out) value -= mean;
    const double deviation = std::sqrt(Squares() / count + norm.epsilon());
    for (size_t j = 0; j < out.size(); ++j) {
      out[j] = out[j] / deviation *
                   (norm.has_gamma() ? constants[norm.gamma()].data[j] : 1) +
               (norm.has_beta() ? constants[norm.beta()].data[j] : 0);
    }
  }

  void Attend(const v1::AttentionNode& node) const {
    const size_t width = out.size() / node.heads();
    std::vector<double> weights((node.causal() ? row + 1 : end) - begin);
    for (size_t head = 0; head < out.size(); head += width) {
      const auto q = RowOf(values[node.q()], row).subspan(head, width);
      for (int64_t i = 0; i < std::ssize(weights); ++i)
        weights[i] =
            std::inner_product(q.begin(), q.end(),
                               &RowOf(values[node.k()], begin + i)[head], 0.0) /
            std::sqrt(width);
      Softmax(weights);
      for (int64_t i = 0; i < std::ssize(weights); ++i) {
        const auto v = RowOf(values[node.v()], begin + i);
        for (size_t j = head; j < head + width; ++j)
          out[j] += weights[i] * v[j];
      }
    }
  }

  void Pool(const v1::PoolNode& pool) const {
    const int64_t first = pool.pooling() == v1::POOLING_LAST ? end - 1 : begin;
    const int64_t last = pool.pooling() == v1::POOLING_FIRST ? begin + 1 : end;
    for (int64_t i = first; i < last; ++i) {
      for (size_t j = 0; j < out.size(); ++j)
        out[j] +=
            RowOf(values[pool.x()], i)[j] / static_cast<double>(last - first);
    }
  }

  const std::vector<Values>& constants;
  const std::vector<Values>& values;
  int64_t row;
  // The rows of its sequence.
  int64_t begin;
  int64_t end;
  // Zero at first.
  std::span<double> out;
};

}  // namespace

int ProgramModel::Add(const std::string& text, Type type) {
  *message_.add_nodes() = Text<v1::Node>(text);
  types_.push_back(type);
  return message_.nodes_size() - 1;
}

int ProgramModel::AddInput(Type type) {
  inputs_.push_back(type);
  return Add(StrFormat("input { name: 'x%d' data_type: %d width: %d }",
                       inputs_.size(), type.dtype, type.width),
             type);
}

int ProgramModel::AddConstant(DType dtype, const Dims& shape, double scale) {
  Values& values =
      constants_.emplace_back(server::RandomValues(dtype, shape, random_));
  for (double& value : values.data) value = Rounded(value * scale, dtype);
  v1::Layout& layout = *message_.add_constants()->mutable_layout();
  layout.set_data_type(static_cast<v1::DataType>(dtype));
  layout.mutable_shape()->Add(shape.begin(), shape.end());
  return message_.constants_size() - 1;
}

void ProgramModel::AddOutput(int node) {
  *message_.add_outputs() = Text<v1::ProgramOutput>(
      StrFormat("name: 'y%d' node: %d", message_.outputs_size(), node));
}

void ProgramModel::AddRandomGraph(int count) {
  const Type type{kFloats[Draw(3)], kWidths[Draw(std::size(kWidths))]};
  const int ids = AddInput({Draw(2) == 0 ? DType::kI32 : DType::kI64, 0});
  const int positions = Add("positions {}", {DType::kI32, 0});
  constexpr int kFirstFloat = 2;
  for (const int index : {ids, positions}) {
    if (Draw(2) == 0)
      Add(StrFormat("take { table: %d ids: %d }",
                    AddConstant(type.dtype, {kTableRows, type.width}), index),
          type);
  }
  AddInput(type);
  const auto any = [&] {
    return kFirstFloat + Draw(types_.size() - kFirstFloat);
  };
  for (int i = 0; i < count; ++i)
    AddRandomNode(Draw(4) == 0 ? any() : message_.nodes_size() - 1);
  AddOutput(message_.nodes_size() - 1);
  for (int more = Draw(4); more > 0; --more) AddOutput(any());
}

void ProgramModel::AddRandomNode(int x) {
  const Type type = types_[x];
  const auto [dtype, width, pooled] = type;
  // A node that goes with x, and whose width `suits`.
  const auto other = [&](auto suits) {
    std::vector<int> choices;
    for (int i = 0; i < std::ssize(types_); ++i) {
      if (types_[i].dtype == type.dtype && types_[i].pooled == type.pooled &&
          suits(types_[i].width))
        choices.push_back(i);
    }
    return choices[Draw(choices.size())];
  };
  const auto row = [&](const char* field, int64_t size) {
    return StrFormat(
        "%s: %d", field,
        AddConstant(Draw(3) == 0 ? DType::kF32 : type.dtype, {size}));
  };
  const auto maybe_row = [&](const char* field, int64_t size) {
    return Draw(3) == 0 ? "" : row(field, size);
  };
  const auto multiply = [&](int64_t n, int function) {
    const int weight =
        AddConstant(type.dtype, {type.width, n}, 2 / std::sqrt(type.width));
    return Add(StrFormat("matmul { x: %d weight: %d %s activation: %d }", x,
                         weight, maybe_row("bias", n), function),
               {type.dtype, n, type.pooled});
  };
  const std::string arithmetic =
      StrFormat("arithmetic { x: %d op: %d", x, 1 + Draw(4));
  switch (Draw(pooled ? 12 : 14)) {
    case 0:
    case 1:
      multiply(kWidths[Draw(std::size(kWidths))], Draw(2) * Draw(7));
      break;
    case 2:
    case 3: {
      const int y = other([&](int64_t size) {
        return size == type.width || size == 1 || type.width == 1;
      });
      Add(StrFormat("%s node: %d }", arithmetic, y),
          {dtype, std::max(width, types_[y].width), pooled});
      break;
    }
    case 4:
      Add(StrFormat("%s %s }", arithmetic,
                    Draw(2) == 0 ? "number: -0.75" : row("constant", width)),
          type);
      break;
    case 5:
      Add(StrFormat("activation { x: %d function: %d }", x, 1 + Draw(6)), type);
      break;
    case 6: {
      const std::string gamma = maybe_row("gamma", width);
      const std::string beta = maybe_row("beta", width);
      Add(StrFormat("%s { x: %d %s %s epsilon: 0.03 }",
                    Draw(2) == 0 ? "layer_norm" : "rms_norm", x, gamma, beta),
          type);
      break;
    }
    case 7:
      // Rounding decides the direction of a row that is nearly zero.
      x = Add(StrFormat("softmax { x: %d }", x), type);
      if (Draw(2) == 0) Add(StrFormat("normalize { x: %d }", x), type);
      break;
    case 8: {
      const int64_t begin = Draw(width) / (Draw(2) == 0 ? 8 : 1);
      const int64_t end = begin + 1 + Draw(width - begin);
      Add(StrFormat("slice { x: %d begin: %d end: %d }", x, begin, end),
          {dtype, end - begin, pooled});
      break;
    }
    case 9: {
      const int y = other([](int64_t) { return true; });
      Add(StrFormat("concat { parts: [%d, %d] }", x, y),
          {dtype, width + types_[y].width, pooled});
      break;
    }
    case 10: {
      const DType to = kFloats[Draw(3)];
      Add(StrFormat("cast { x: %d data_type: %d }", x, to),
          {to, width, pooled});
      break;
    }
    case 11: {
      const int64_t n = kWidths[Draw(std::size(kWidths))];
      const int gate = multiply(n, Draw(7));
      const int up = multiply(n, 0);
      Add(StrFormat("arithmetic { x: %d op: OPERATOR_MULTIPLY node: %d }", gate,
                    up),
          {dtype, n, pooled});
      break;
    }
    case 12: {
      const int heads = 1 + Draw(3);
      const int64_t n = heads * kWidths[Draw(8)];
      const int q = multiply(n, 0);
      const int k = multiply(n, 0);
      const int v = multiply(n, 0);
      Add(StrFormat("attention { q: %d k: %d v: %d heads: %d causal: %d }", q,
                    k, v, heads, Draw(2)),
          {dtype, n});
      break;
    }
    default:
      Add(StrFormat("pool { x: %d pooling: %d }", x, 1 + Draw(3)),
          {dtype, width, true});
  }
}

ProgramModel::Call ProgramModel::RandomCall(const std::vector<int>& lengths) {
  Call call{.lengths = lengths};
  const int64_t rows = std::accumulate(lengths.begin(), lengths.end(), 0);
  for (const Type& type : inputs_) {
    call.inputs.push_back(
        type.width == 0
            ? server::RandomIntegers({rows}, 0, kTableRows - 1, random_)
            : server::RandomValues(type.dtype, {rows, type.width}, random_));
  }
  return call;
}

std::vector<Values> ProgramModel::Evaluate(const Call& call,
                                           bool rounded) const {
  std::vector<Values> values;
  auto input = call.inputs.begin();
  for (const v1::Node& node : message_.nodes()) {
    if (node.has_input()) {
      values.push_back(*input++);
      continue;
    }
    const Type& type = types_[values.size()];
    const int64_t width = std::max<int64_t>(type.width, 1);
    Values value = server::Filled(
        {type.pooled ? std::ssize(call.lengths) : call.inputs[0].shape[0],
         width},
        0);
    int64_t row = 0;
    int64_t begin = 0;
    for (const int length : call.lengths) {
      for (int i = 0; i < (type.pooled ? 1 : length); ++i, ++row)
        RowEvaluator{constants_,
                     values,
                     row,
                     begin,
                     begin + length,
                     std::span(value.data).subspan(row * width, width)}
            .Evaluate(node);
      begin += length;
    }
    for (double& element : value.data)
      element = rounded ? Rounded(element, type.dtype) : element;
    values.push_back(std::move(value));
  }
  return values;
}

::testing::AssertionResult ProgramModel::Matches(
    const Call& call, const std::vector<Values>& outputs) const {
  const std::vector<Values> exact = Evaluate(call, false);
  const std::vector<Values> rounded = Evaluate(call, true);
  double unit = 0x1p-19;
  for (const Type& type : types_)
    unit = std::max(unit, type.dtype == DType::kBF16  ? 0x1p-8
                          : type.dtype == DType::kF16 ? 0x1p-11
                                                      : 0);
  for (int i = 0; i < message_.outputs_size(); ++i) {
    const int node = message_.outputs(i).node();
    const std::vector<double>& want = exact[node].data;
    if (outputs.at(i).shape != exact[node].shape)
      return ::testing::AssertionFailure()
             << "output " << i << " has the shape "
             << DimsToString(outputs[i].shape);
    double tolerance = unit / 4;
    for (size_t j = 0; j < want.size(); ++j)
      tolerance = std::fmax(tolerance,
                            4 * unit * std::abs(want[j]) +
                                6 * std::abs(rounded[node].data[j] - want[j]));
    for (size_t j = 0; j < want.size(); ++j) {
      const double got = outputs[i].data[j];
      if (std::isnan(want[j]) ? std::isnan(got)
                              : std::abs(got - want[j]) <= tolerance)
        continue;
      return ::testing::AssertionFailure()
             << "element " << j << " of output " << i << " is " << got
             << ", not within " << tolerance << " of " << want[j];
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace remul
