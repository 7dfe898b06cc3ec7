#include "server/service/checked_op.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/backend/operations.h"
#include "server/core/algorithm.h"
#include "server/core/field.h"
#include "server/job/backward.h"

namespace remul::server {
namespace {

absl::Status UnknownValue(const char* field, int value, const char* type) {
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is %d, which is no known value; see remul.v1.%s",
                      field, value, type));
}

absl::StatusOr<Scalar> DecodeScalar(const char* field, bool given,
                                    const v1::Scalar& scalar,
                                    double otherwise) {
  if (!given) return otherwise;
  REMUL_RETURN_IF_ERROR(In(field, CheckKnown(scalar)));
  return Scalar(scalar.real(), scalar.imag());
}

absl::StatusOr<DType> DecodeOutputType(v1::DataType type, DType operands) {
  if (type == v1::DATA_TYPE_UNSPECIFIED) return DefaultOutputOf(operands);
  return FromWire(type, "output_type");
}

absl::StatusOr<Activation> DecodeActivation(v1::Activation activation) {
  switch (activation) {
    case v1::ACTIVATION_UNSPECIFIED:
    case v1::ACTIVATION_NONE:
      return Activation::kNone;
    case v1::ACTIVATION_RELU:
      return Activation::kRelu;
    case v1::ACTIVATION_GELU:
      return Activation::kGelu;
    case v1::ACTIVATION_SILU:
      return Activation::kSilu;
    default:
      return UnknownValue("activation", activation, "Activation");
  }
}

absl::StatusOr<GemmOptions> DecodeOptions(v1::Precision precision,
                                          bool deterministic) {
  if (!v1::Precision_IsValid(precision))
    return UnknownValue("precision", precision, "Precision");
  return GemmOptions{.tf32 = precision == v1::PRECISION_TF32,
                     .deterministic = deterministic};
}

// Sets both results if a token is given.
absl::Status DecodeAlgorithm(const std::string& token,
                             std::optional<int>& index,
                             std::optional<uint32_t>& family) {
  if (token.empty()) return absl::OkStatus();
  REMUL_ASSIGN_OR_RETURN(const Algorithm algorithm,
                         Algorithm::FromToken(token));
  index = algorithm.index;
  family = algorithm.family;
  return absl::OkStatus();
}

// Fills in one CheckedOp.
class OpChecker {
 public:
  OpChecker(CheckedOp& op, std::span<CheckedOp> earlier, Decoder& decoder,
            const Store& store)
      : op_(op), earlier_(earlier), decoder_(decoder), store_(store) {}

  absl::Status Check(const v1::Gemm& gemm) {
    REMUL_RETURN_IF_ERROR(CheckKnown(gemm));
    REMUL_ASSIGN_OR_RETURN(Factor a,
                           AddFactor("a", gemm.a(), "op_a", gemm.op_a()));
    REMUL_ASSIGN_OR_RETURN(Factor b,
                           AddFactor("b", gemm.b(), "op_b", gemm.op_b()));
    GemmSpec spec{.a = a.Applied(),
                  .b = b.Applied(),
                  .conjugate_a = a.conjugate,
                  .conjugate_b = b.conjugate};
    const auto add =
        [&](const char* field, bool given, const v1::Tensor& tensor,
            std::optional<Layout>& layout) -> absl::StatusOr<Source> {
      if (!given) return Source();
      REMUL_ASSIGN_OR_RETURN(View view, AddInput(field, tensor));
      layout = std::move(view.layout);
      return std::move(view.source);
    };
    const auto c_index =
        gemm.has_c() ? std::optional(op_.inputs.size()) : std::nullopt;
    REMUL_ASSIGN_OR_RETURN(Source c, add("c", gemm.has_c(), gemm.c(), spec.c));
    REMUL_ASSIGN_OR_RETURN(
        Source bias, add("bias", gemm.has_bias(), gemm.bias(), spec.bias));
    REMUL_ASSIGN_OR_RETURN(Source scale_a, add("scale_a", gemm.has_scale_a(),
                                               gemm.scale_a(), spec.scale_a));
    REMUL_ASSIGN_OR_RETURN(Source scale_b, add("scale_b", gemm.has_scale_b(),
                                               gemm.scale_b(), spec.scale_b));
    REMUL_ASSIGN_OR_RETURN(
        spec.alpha, DecodeScalar("alpha", gemm.has_alpha(), gemm.alpha(), 1));
    REMUL_ASSIGN_OR_RETURN(spec.beta,
                           DecodeScalar("beta", gemm.has_beta(), gemm.beta(),
                                        gemm.has_c() ? 1 : 0));
    REMUL_ASSIGN_OR_RETURN(
        spec.output, DecodeOutputType(gemm.output_type(), spec.a.dtype()));
    REMUL_ASSIGN_OR_RETURN(
        spec.options, DecodeOptions(gemm.precision(), gemm.deterministic()));
    REMUL_ASSIGN_OR_RETURN(spec.options.activation,
                           DecodeActivation(gemm.activation()));
    std::optional<uint32_t> family;
    REMUL_RETURN_IF_ERROR(
        DecodeAlgorithm(gemm.algorithm(), spec.options.algorithm, family));

    REMUL_ASSIGN_OR_RETURN(GemmDesc desc, GemmDesc::Create(std::move(spec)));
    REMUL_RETURN_IF_ERROR(AddOutput("d", gemm.d(), desc.d()));
    CheckedOutput& d = *op_.outputs.back();
    d.gemm = {std::move(desc),          std::move(a.view.source),
              std::move(b.view.source), std::move(c),
              std::move(bias),          std::move(scale_a),
              std::move(scale_b)};
    d.c = c_index;
    d.family = family;
    return absl::OkStatus();
  }

  absl::Status Check(const v1::GemmBackward& message) {
    REMUL_RETURN_IF_ERROR(CheckKnown(message));
    REMUL_ASSIGN_OR_RETURN(Factor a,
                           AddFactor("a", message.a(), "op_a", message.op_a()));
    REMUL_ASSIGN_OR_RETURN(Factor b,
                           AddFactor("b", message.b(), "op_b", message.op_b()));
    REMUL_ASSIGN_OR_RETURN(View grad, AddInput("grad", message.grad()));
    Backward backward{std::move(a), std::move(b), std::move(grad)};
    REMUL_ASSIGN_OR_RETURN(
        backward.alpha,
        DecodeScalar("alpha", message.has_alpha(), message.alpha(), 1));
    REMUL_ASSIGN_OR_RETURN(
        backward.options,
        DecodeOptions(message.precision(), message.deterministic()));
    REMUL_RETURN_IF_ERROR(backward.Check());
    if (!message.has_da() && !message.has_db())
      return absl::InvalidArgumentError(
          "da and db are both missing; ask for one or both");
    for (const bool of_a : {true, false}) {
      if (of_a ? message.has_da() : message.has_db()) {
        REMUL_RETURN_IF_ERROR(
            AddGradient(backward, of_a, of_a ? message.da() : message.db()));
      } else {
        op_.outputs.emplace_back();
      }
    }
    return absl::OkStatus();
  }

  absl::Status Check(const v1::TopK& top_k) {
    REMUL_RETURN_IF_ERROR(CheckKnown(top_k));
    REMUL_ASSIGN_OR_RETURN(const View source,
                           AddInput("source", top_k.source()));
    const DType dtype = source.layout.dtype();
    if (source.layout.rank() == 0 || IsComplex(dtype) || IsFp8(dtype) ||
        dtype == DType::kI64) {
      return absl::InvalidArgumentError(
          absl::StrFormat("source is %s; it needs an axis, and the type f16, "
                          "bf16, f32, f64, i8 or i32",
                          source.layout.ToString()));
    }
    Dims shape = source.layout.shape();
    if (top_k.k() < 1 || top_k.k() > shape.back()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "k is %d; it must be from 1 to the length of a row, which is %d",
          top_k.k(), shape.back()));
    }
    if (top_k.k() > Shortlists::kMostEntries) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "k is %d but the limit is %d", top_k.k(), Shortlists::kMostEntries));
    }
    shape.back() = top_k.k();
    REMUL_ASSIGN_OR_RETURN(const Layout values, Layout::Create(dtype, shape));
    REMUL_ASSIGN_OR_RETURN(const Layout indices,
                           In("indices", Layout::Create(DType::kI64, shape)));
    REMUL_RETURN_IF_ERROR(AddOutput("values", top_k.values(), values));
    return AddOutput("indices", top_k.indices(), indices);
  }

  absl::Status Check(const v1::Copy& copy) {
    REMUL_RETURN_IF_ERROR(CheckKnown(copy));
    REMUL_ASSIGN_OR_RETURN(const View source,
                           AddInput("source", copy.source()));
    REMUL_ASSIGN_OR_RETURN(
        const Layout packed,
        Layout::Create(source.layout.dtype(), source.layout.shape()));
    return AddOutput("output", copy.output(), packed);
  }

 private:
  absl::StatusOr<View> AddInput(const char* field, const v1::Tensor& tensor) {
    REMUL_ASSIGN_OR_RETURN(
        View view,
        In(field, decoder_.Decode(tensor, [this](const v1::OpOutput& output) {
          return FindOutput(output);
        })));
    op_.inputs.push_back({field, view});
    return view;
  }

  absl::StatusOr<Factor> AddFactor(const char* field, const v1::Tensor& tensor,
                                   const char* op_field, v1::Transpose op) {
    REMUL_ASSIGN_OR_RETURN(View view, AddInput(field, tensor));
    if (!v1::Transpose_IsValid(op))
      return UnknownValue(op_field, op, "Transpose");
    const bool conjugate = op == v1::TRANSPOSE_CONJUGATE;
    return Factor{std::move(view), conjugate || op == v1::TRANSPOSE_TRANSPOSE,
                  conjugate};
  }

  absl::Status AddGradient(const Backward& backward, bool of_a,
                           const v1::Gradient& message) {
    const char* const field = of_a ? "da" : "db";
    REMUL_RETURN_IF_ERROR(In(field, CheckKnown(message)));
    GradientSpec spec{.of_a = of_a};
    std::optional<size_t> c_index;
    if (message.has_c()) {
      c_index = op_.inputs.size();
      REMUL_ASSIGN_OR_RETURN(spec.c,
                             AddInput(of_a ? "da.c" : "db.c", message.c()));
    }
    REMUL_ASSIGN_OR_RETURN(
        spec.beta,
        In(field, DecodeScalar("beta", message.has_beta(), message.beta(),
                               message.has_c() ? 1 : 0)));
    REMUL_ASSIGN_OR_RETURN(
        spec.output, In(field, DecodeOutputType(message.output_type(),
                                                backward.grad.layout.dtype())));
    std::optional<uint32_t> family;
    REMUL_RETURN_IF_ERROR(In(
        field, DecodeAlgorithm(message.algorithm(), spec.algorithm, family)));

    REMUL_ASSIGN_OR_RETURN(GemmTask task,
                           In(field, LowerGradient(backward, spec, store_)));
    REMUL_RETURN_IF_ERROR(AddOutput(of_a ? "da.output" : "db.output",
                                    message.output(), task.desc.d()));
    CheckedOutput& gradient = *op_.outputs.back();
    gradient.gemm = std::move(task);
    gradient.c = c_index;
    gradient.family = family;
    return absl::OkStatus();
  }

  absl::Status AddOutput(const char* field, const v1::Output& message,
                         const Layout& layout) {
    return In(
        field,
        CheckOutput(
            op_.outputs.emplace_back(CheckedOutput{field, &message, layout})
                .value()));
  }

  absl::StatusOr<std::shared_ptr<StoredTensor>> FindOutput(
      const v1::OpOutput& message) {
    if (message.op() < 0 || message.op() >= std::ssize(earlier_)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("op is %d, but an op can only read those before it, "
                          "of which there are %d",
                          message.op(), earlier_.size()));
    }
    auto& outputs = earlier_[message.op()].outputs;
    if (message.output() < 0 || message.output() >= std::ssize(outputs) ||
        !outputs[message.output()]) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "output is %d, but op %d gives no output of that number",
          message.output(), message.op()));
    }
    CheckedOutput& output = *outputs[message.output()];
    ++output.readers;
    if (output.tensor == nullptr)
      output.tensor = store_.NewTensor(output.layout);
    return output.tensor;
  }

  absl::Status CheckOutput(CheckedOutput& output) {
    const v1::Output& message = *output.message;
    const Layout& layout = output.layout;
    REMUL_RETURN_IF_ERROR(CheckKnown(message));
    if (message.has_store()) output.tensor = store_.NewTensor(layout);
    if (!message.has_region()) return absl::OkStatus();
    if (!message.region().has_region())
      return absl::InvalidArgumentError(
          "region.source is not a region; no other can be written to");
    REMUL_ASSIGN_OR_RETURN(output.region,
                           In("region", decoder_.Decode(message.region())));
    const Layout& given = output.region->layout;
    if (given.dtype() != layout.dtype() || given.shape() != layout.shape()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("region.layout is %s but the result is %s",
                          given.ToString(), layout.ToString()));
    }
    if (!given.IsWritable()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("region.layout is %s, whose elements may overlap; "
                          "each stride must step over the finer axes",
                          given.ToString()));
    }
    return absl::OkStatus();
  }

  CheckedOp& op_;
  std::span<CheckedOp> earlier_;
  Decoder& decoder_;
  const Store& store_;
};

}  // namespace

absl::StatusOr<CheckedOp> CheckOp(const v1::Op& message,
                                  std::span<CheckedOp> earlier,
                                  Decoder& decoder, const Store& store) {
  REMUL_RETURN_IF_ERROR(CheckKnown(message));
  const auto check = [&](const char* kind,
                         const auto& fields) -> absl::StatusOr<CheckedOp> {
    CheckedOp op{kind, &message};
    REMUL_RETURN_IF_ERROR(
        In(kind, OpChecker(op, earlier, decoder, store).Check(fields)));
    return op;
  };
  if (message.has_gemm()) return check("gemm", message.gemm());
  if (message.has_copy()) return check("copy", message.copy());
  if (message.has_gemm_backward())
    return check("gemm_backward", message.gemm_backward());
  if (message.has_top_k()) return check("top_k", message.top_k());
  return absl::InvalidArgumentError(
      "kind is missing; give gemm, copy, gemm_backward or top_k");
}

void FuseSelections(std::span<CheckedOp> ops) {
  for (const CheckedOp& op : ops) {
    const v1::Tensor& source = op.message->top_k().source();
    if (!source.has_op_output()) continue;
    CheckedOutput& scores =
        *ops[source.op_output().op()].outputs[source.op_output().output()];
    scores.fused = scores.gemm && scores.gemm->desc.reads_ab() &&
                   scores.readers == 1 && !scores.region &&
                   !scores.message->inline_data() &&
                   !scores.message->has_store() &&
                   op.inputs[0].view.layout == scores.layout;
  }
}

absl::Status InOp(size_t index, const absl::Status& status) {
  return status.ok() ? status
                     : In(absl::StrCat("ops[", index, "]").c_str(), status);
}

}  // namespace remul::server
