// The ops of a product and of its gradients.

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/cpp/request/ops.h"
#include "common/layout.h"
#include "common/status_macros.h"
#include "common/wire.h"

namespace remul::internal {
namespace {

using Source = Request::Source;

// The protocol's enums begin with "unspecified", which stands for our first
// value, and then have ours in order.
template <typename Wire, typename Enum>
constexpr Wire EnumToWire(Enum value) {
  return static_cast<Wire>(value == Enum{} ? 0 : static_cast<int>(value) + 1);
}
static_assert(EnumToWire<v1::Transpose>(Transpose::kConjugate) ==
              v1::TRANSPOSE_CONJUGATE);
static_assert(EnumToWire<v1::Activation>(Activation::kSilu) ==
              v1::ACTIVATION_SILU);
static_assert(EnumToWire<v1::Precision>(Precision::kEmulated) ==
              v1::PRECISION_EMULATED);

void SetScalar(std::complex<double> value, v1::Scalar& message) {
  message.set_real(value.real());
  message.set_imag(value.imag());
}

// The wire knows only matrices, so a vector gains an axis of size 1, and the
// product with it.
struct Lift {
  Geometry operator()(Geometry geometry) const {
    if (column) geometry = geometry.Expanded(geometry.rank());
    if (row) geometry = geometry.Expanded(geometry.rank() - 1);
    return geometry;
  }

  // Which of the two it becomes.
  bool row = false;
  bool column = false;
};

// The axes before the last two.
std::span<const int64_t> BatchOf(const Geometry& geometry) {
  return {geometry.shape().data(),
          static_cast<size_t>(std::max(geometry.rank() - 2, 0))};
}

// A plain cast to a type of 8 bits, or from a complex one, ruins most values.
const char* AdviceOnTypes(DType a, DType b) {
  if ((SizeOf(a) == 1) == (SizeOf(b) == 1))
    return "convert them to one type that holds the values of both";
  return "they need one type, so widen the 8-bit one to the other's. Or "
         "quantise the other: divide it by a scale that makes its largest "
         "element 127, round it, and give that scale as scale_a or scale_b "
         "with "
         "an out_dtype of f32";
}

// The shape that numpy.matmul gives. The names are for errors.
absl::StatusOr<Dims> ProductShape(const char* a_name, const Geometry& a,
                                  const char* b_name, const Geometry& b) {
  const auto refuse = [&](const char* why) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s is %s and %s is %s; %s", a_name, Describe(a),
                        b_name, Describe(b), why));
  };
  if (a.rank() == 0 || b.rank() == 0)
    return refuse("each needs one axis or more");
  if (a.dtype() != b.dtype() && !(IsFp8(a.dtype()) && IsFp8(b.dtype())))
    return refuse(AdviceOnTypes(a.dtype(), b.dtype()));
  if (a.shape().back() != b.shape()[std::max(b.rank() - 2, 0)])
    return refuse("their inner sizes must be equal");
  absl::StatusOr<Dims> shape = BroadcastShapes(BatchOf(a), BatchOf(b));
  if (!shape.ok()) return refuse("their batch sizes must be equal or 1");
  if (a.rank() > 1) shape->push_back(a.shape()[a.rank() - 2]);
  if (b.rank() > 1) shape->push_back(b.shape().back());
  return shape;
}

// A product's shape as the caller sees it, and how its tensors are lifted.
struct ProductForm {
  Dims shape;
  Lift a;
  Lift b;
  Lift d;
};

// Checks the operands, and sets what a Gemm and a GemmBackward share.
template <typename Options, typename Message>
absl::StatusOr<ProductForm> AddFactors(Source a, Source b,
                                       const Options& options, Message& message,
                                       Request& request) {
  const bool turn_a = options.op_a != Transpose::kNone;
  const bool turn_b = options.op_b != Transpose::kNone;
  REMUL_ASSIGN_OR_RETURN(
      Dims shape, ProductShape(turn_a ? "op_a(a)" : "a",
                               turn_a ? a.geometry.Transposed() : a.geometry,
                               turn_b ? "op_b(b)" : "b",
                               turn_b ? b.geometry.Transposed() : b.geometry));
  const bool row = a.geometry.rank() == 1;
  const bool column = b.geometry.rank() == 1;
  ProductForm form{.shape = std::move(shape),
                   .a = {row && !turn_a, row && turn_a},
                   .b = {column && turn_b, column && !turn_b},
                   .d = {row, column}};
  if (row) a.geometry = form.a(a.geometry);
  if (column) b.geometry = form.b(b.geometry);
  request.AddInput(a, *message.mutable_a());
  request.AddInput(b, *message.mutable_b());
  message.set_op_a(EnumToWire<v1::Transpose>(options.op_a));
  message.set_op_b(EnumToWire<v1::Transpose>(options.op_b));
  if (options.alpha != 1.0) SetScalar(options.alpha, *message.mutable_alpha());
  message.set_precision(EnumToWire<v1::Precision>(options.precision));
  message.set_deterministic(options.deterministic);
  return form;
}

// The type and shape of a product or a gradient.
template <typename Options>
Geometry ResultOf(const Options& options, DType operand, const Dims& shape) {
  return Geometry(
      options.out_dtype.value_or(options.out ? options.out->dtype()
                                             : DefaultOutputOf(operand)),
      shape);
}

// Lifts the output last added, and sets what a Gemm and a Gradient share.
template <typename Options, typename Message>
absl::Status AddSum(const Geometry& result, Lift lift, const Options& options,
                    Message& message, Request& request) {
  Geometry& output = request.outputs().back().geometry;
  output = lift(std::move(output));
  if (options.c) {
    REMUL_ASSIGN_OR_RETURN(Source c, request.Resolve("c", *options.c));
    const absl::StatusOr<Dims> both =
        BroadcastShapes(c.geometry.shape(), result.shape());
    if (!both.ok() || *both != result.shape() ||
        c.geometry.dtype() != result.dtype()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "c is %s but the result is %s; it must have that type and broadcast "
          "to that shape",
          Describe(c.geometry), Describe(result)));
    }
    while (c.geometry.rank() < result.rank())
      c.geometry = c.geometry.Expanded(0);
    c.geometry = lift(c.geometry);
    request.AddInput(c, *message.mutable_c(), request.last_output());
  }
  if (options.beta) SetScalar(*options.beta, *message.mutable_beta());
  message.set_output_type(ToWire(result.dtype()));
  if (options.algorithm.empty()) return absl::OkStatus();
  message.set_algorithm(options.algorithm);
  return CheckText("algorithm", options.algorithm);
}

// With `save`, a host array is first stored by an op of its own.
absl::StatusOr<Source> ResolveFactor(const char* field, const Operand& operand,
                                     bool save, Request& request) {
  if (!save || operand.host() == nullptr)
    return request.Resolve(field, operand);
  REMUL_RETURN_IF_ERROR(
      AddCopy(field, operand, {"out", OutputOptions{.keep = true}}, request));
  return request.SourceOf(request.last_output());
}

absl::Status AddGradient(int number, const Geometry& operand, Lift lift,
                         const GradientOptions& options, v1::Gradient& message,
                         Request& request) {
  const Geometry result = ResultOf(options, operand.dtype(), operand.shape());
  absl::Status status = AddOutput(number, result, {"out", options},
                                  *message.mutable_output(), request);
  if (status.ok()) status = AddSum(result, lift, options, message, request);
  return status.ok() ? status : Within(number == 0 ? "da" : "db", status);
}

}  // namespace

void SignMatmul(const Operand& a, const Operand& b,
                const MatmulOptions& options, Request& request) {
  // An option left out here would let a call pass for another. Bound like this,
  // a new one does not compile until it is named.
  const auto& [op_a, op_b, alpha, beta, c, bias, activation, scale_a, scale_b,
               out, out_dtype, keep, precision, deterministic, algorithm, top_k,
               save, device, timeout] = options;
  request.placement().stores = keep || save;
  Signature& signature = request.signature();
  const auto bytes = [](auto... values) {
    int64_t all = 0;
    ((all = all << 8 | static_cast<int64_t>(values)), ...);
    return all;
  };
  // The flags come first, so that the rest can be read in only one way.
  signature.AddNumber(bytes(beta.has_value(), c.has_value(), bias.has_value(),
                            scale_a.has_value(), scale_b.has_value(),
                            out.has_value(), out_dtype.has_value()));
  signature.AddNumber(
      bytes(top_k.has_value(), device.has_value(), keep, deterministic, save));
  signature.AddNumber(bytes(op_a, op_b, activation, precision,
                            out_dtype.value_or(DType::kF32)));
  request.Sign(a);
  request.Sign(b);
  signature.AddFactor(alpha);
  signature.AddList(algorithm);
  if (beta) signature.AddFactor(*beta);
  if (c) request.Sign(*c);
  if (bias) request.Sign(*bias);
  if (scale_a) request.Sign(*scale_a);
  if (scale_b) request.Sign(*scale_b);
  if (out) signature.AddArray(*out);
  if (top_k) signature.AddNumber(*top_k);
  if (device) signature.AddNumber(*device);
}

absl::Status AddMatmul(const Operand& a, const Operand& b,
                       const MatmulOptions& options, Request& request) {
  REMUL_ASSIGN_OR_RETURN(Source left,
                         ResolveFactor("a", a, options.save, request));
  REMUL_ASSIGN_OR_RETURN(Source right,
                         ResolveFactor("b", b, options.save, request));
  const DType dtype = left.geometry.dtype();
  v1::Gemm& gemm = *AddOp(request).mutable_gemm();
  REMUL_ASSIGN_OR_RETURN(
      const ProductForm form,
      AddFactors(std::move(left), std::move(right), options, gemm, request));

  const Geometry result = ResultOf(options, dtype, form.shape);
  const Target target("out", options);
  REMUL_RETURN_IF_ERROR(AddOutput(0, result, options.top_k ? Target() : target,
                                  *gemm.mutable_d(), request));
  REMUL_RETURN_IF_ERROR(AddSum(result, form.d, options, gemm, request));
  const auto add = [&](const char* field, const std::optional<Operand>& operand,
                       v1::Tensor* (v1::Gemm::*message)()) -> absl::Status {
    if (!operand) return absl::OkStatus();
    REMUL_ASSIGN_OR_RETURN(const Source source,
                           request.Resolve(field, *operand));
    request.AddInput(source, *(gemm.*message)());
    return absl::OkStatus();
  };
  REMUL_RETURN_IF_ERROR(add("bias", options.bias, &v1::Gemm::mutable_bias));
  REMUL_RETURN_IF_ERROR(
      add("scale_a", options.scale_a, &v1::Gemm::mutable_scale_a));
  REMUL_RETURN_IF_ERROR(
      add("scale_b", options.scale_b, &v1::Gemm::mutable_scale_b));
  gemm.set_activation(EnumToWire<v1::Activation>(options.activation));
  if (!options.top_k) return absl::OkStatus();
  return AddTopK(request.SourceOf(request.last_output()), *options.top_k,
                 target, Target(), request);
}

absl::Status AddBackward(const Operand& a, const Operand& b,
                         const Operand& grad, const BackwardOptions& options,
                         Request& request) {
  if (!options.da.wanted && !options.db.wanted)
    return absl::InvalidArgumentError("neither da nor db is wanted");
  REMUL_ASSIGN_OR_RETURN(const Source left, request.Resolve("a", a));
  REMUL_ASSIGN_OR_RETURN(const Source right, request.Resolve("b", b));
  REMUL_ASSIGN_OR_RETURN(Source above, request.Resolve("grad", grad));
  v1::GemmBackward& backward = *AddOp(request).mutable_gemm_backward();
  REMUL_ASSIGN_OR_RETURN(const ProductForm form,
                         AddFactors(left, right, options, backward, request));
  const DType dtype = left.geometry.dtype();
  if (above.geometry.dtype() != dtype || above.geometry.shape() != form.shape) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "grad is %s but must be %s%s, as the product is",
        Describe(above.geometry), DTypeName(dtype), DimsToString(form.shape)));
  }
  above.geometry = form.d(above.geometry);
  request.AddInput(above, *backward.mutable_grad());
  if (options.da.wanted) {
    REMUL_RETURN_IF_ERROR(AddGradient(0, left.geometry, form.a, options.da,
                                      *backward.mutable_da(), request));
  }
  if (!options.db.wanted) return absl::OkStatus();
  return AddGradient(1, right.geometry, form.b, options.db,
                     *backward.mutable_db(), request);
}

}  // namespace remul::internal
