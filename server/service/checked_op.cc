#include "server/service/checked_op.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"

namespace remul::server {
namespace {

absl::StatusOr<Layout> Transposed(const char* field, v1::Transpose transpose,
                                  const Layout& layout) {
  if (!v1::Transpose_IsValid(transpose)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is %d, which is no known value; see remul.v1.Transpose", field,
        transpose));
  }
  const bool swaps = transpose == v1::TRANSPOSE_TRANSPOSE ||
                     transpose == v1::TRANSPOSE_CONJUGATE;
  return swaps && layout.rank() >= 2 ? layout.Transposed() : layout;
}

absl::StatusOr<double> DecodeScalar(const v1::Scalar& scalar) {
  REMUL_RETURN_IF_ERROR(CheckKnown(scalar));
  if (scalar.imag() == 0) return scalar.real();
  return absl::InvalidArgumentError(
      absl::StrFormat("imag is %g, but the tensors are real", scalar.imag()));
}

class OpChecker {
 public:
  OpChecker(std::span<CheckedOp> earlier, Decoder& decoder, const Store& store)
      : earlier_(earlier), decoder_(decoder), store_(store) {}

  absl::StatusOr<CheckedOp> Check(const v1::Gemm& gemm) {
    REMUL_RETURN_IF_ERROR(CheckKnown(gemm));
    REMUL_RETURN_IF_ERROR(AddInput("a", gemm.a()));
    REMUL_RETURN_IF_ERROR(AddInput("b", gemm.b()));
    REMUL_ASSIGN_OR_RETURN(
        Layout a, Transposed("op_a", gemm.op_a(), inputs_[0].view.layout));
    REMUL_ASSIGN_OR_RETURN(
        Layout b, Transposed("op_b", gemm.op_b(), inputs_[1].view.layout));
    GemmSpec spec{.a = std::move(a),
                  .b = std::move(b),
                  .output = inputs_[0].view.layout.dtype()};
    if (gemm.has_c()) {
      REMUL_RETURN_IF_ERROR(AddInput("c", gemm.c()));
      spec.c = inputs_[2].view.layout;
      spec.beta = 1;
    }
    if (gemm.has_alpha()) {
      REMUL_ASSIGN_OR_RETURN(spec.alpha,
                             In("alpha", DecodeScalar(gemm.alpha())));
    }
    if (gemm.has_beta()) {
      REMUL_ASSIGN_OR_RETURN(spec.beta, In("beta", DecodeScalar(gemm.beta())));
    }
    if (gemm.output_type() != v1::DATA_TYPE_UNSPECIFIED) {
      REMUL_ASSIGN_OR_RETURN(spec.output,
                             FromWire(gemm.output_type(), "output_type"));
    }
    REMUL_ASSIGN_OR_RETURN(GemmDesc desc, GemmDesc::Create(std::move(spec)));
    REMUL_ASSIGN_OR_RETURN(CheckedOutput d,
                           In("d", CheckOutput("d", gemm.d(), desc.d())));
    return CheckedOp{"gemm", std::move(desc), std::move(inputs_), std::move(d)};
  }

  absl::StatusOr<CheckedOp> Check(const v1::Copy& copy) {
    REMUL_RETURN_IF_ERROR(CheckKnown(copy));
    REMUL_RETURN_IF_ERROR(AddInput("source", copy.source()));
    const Layout& source = inputs_[0].view.layout;
    REMUL_ASSIGN_OR_RETURN(const Layout packed,
                           Layout::Create(source.dtype(), source.shape()));
    REMUL_ASSIGN_OR_RETURN(
        CheckedOutput output,
        In("output", CheckOutput("output", copy.output(), packed)));
    return CheckedOp{"copy", std::nullopt, std::move(inputs_),
                     std::move(output)};
  }

 private:
  absl::Status AddInput(const char* field, const v1::Tensor& tensor) {
    REMUL_ASSIGN_OR_RETURN(
        View view,
        In(field, decoder_.Decode(tensor, [this](const v1::OpOutput& output) {
          return FindOutput(output);
        })));
    inputs_.push_back({field, std::move(view)});
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<StoredTensor>> FindOutput(
      const v1::OpOutput& message) {
    if (message.op() < 0 || message.op() >= std::ssize(earlier_)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("op is %d, but an op can only read those before it, "
                          "of which there are %d",
                          message.op(), earlier_.size()));
    }
    if (message.output() != 0) {
      return absl::InvalidArgumentError(
          absl::StrFormat("output is %d, but op %d only has output 0",
                          message.output(), message.op()));
    }
    CheckedOutput& output = earlier_[message.op()].output;
    if (output.tensor == nullptr)
      output.tensor = store_.NewTensor(output.layout);
    return output.tensor;
  }

  absl::StatusOr<CheckedOutput> CheckOutput(const char* field,
                                            const v1::Output& message,
                                            const Layout& layout) {
    REMUL_RETURN_IF_ERROR(CheckKnown(message));
    CheckedOutput output{field, &message, layout};
    if (message.has_store()) output.tensor = store_.NewTensor(layout);
    if (!message.has_region()) return output;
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
    return output;
  }

  std::span<CheckedOp> earlier_;
  Decoder& decoder_;
  const Store& store_;
  absl::InlinedVector<CheckedOp::Input, 3> inputs_;
};

// The bytes from the first element of a view in a region to its last.
struct Extent {
  intptr_t begin;
  intptr_t end;
  size_t op;
  const char* field;
  bool written;
};

}  // namespace

absl::StatusOr<CheckedOp> CheckOp(const v1::Op& op,
                                  std::span<CheckedOp> earlier,
                                  Decoder& decoder, const Store& store) {
  REMUL_RETURN_IF_ERROR(CheckKnown(op));
  OpChecker checker(earlier, decoder, store);
  if (op.has_gemm()) return In("gemm", checker.Check(op.gemm()));
  if (op.has_copy()) return In("copy", checker.Check(op.copy()));
  return absl::InvalidArgumentError("kind is missing; give gemm or copy");
}

absl::Status CheckOverlaps(std::span<const CheckedOp> ops) {
  absl::InlinedVector<Extent, 4> extents;
  for (size_t i = 0; i < ops.size(); ++i) {
    const auto add = [&](const View& view, const char* field, bool written) {
      if (view.source.host == nullptr || view.layout.elements() == 0) return;
      const auto base = reinterpret_cast<intptr_t>(view.source.host.get());
      const int64_t element = SizeOf(view.layout.dtype());
      extents.push_back({base + view.layout.offset() * element,
                         base + view.layout.end() * element, i, field,
                         written});
    };
    const std::optional<View>& region = ops[i].output.region;
    if (region) add(*region, ops[i].output.field, true);
    for (const auto& [field, view] : ops[i].inputs) {
      const bool in_place = region && std::string_view(field) == "c" &&
                            view.source.host == region->source.host &&
                            ops[i].gemm->c() == region->layout;
      if (!in_place) add(view, field, false);
    }
  }
  std::sort(extents.begin(), extents.end(),
            [](const Extent& x, const Extent& y) { return x.begin < y.begin; });
  // Of those passed so far, the ones that reach furthest.
  const Extent* any = nullptr;
  const Extent* written = nullptr;
  for (const Extent& extent : extents) {
    if (const Extent* other = extent.written ? any : written;
        other != nullptr && other->end > extent.begin) {
      const Extent& output = extent.written ? extent : *other;
      const Extent& victim = extent.written ? *other : extent;
      return absl::InvalidArgumentError(
          absl::StrFormat("ops[%d].%s.%s.region overlaps ops[%d].%s.%s by %d "
                          "bytes; write the result somewhere else",
                          output.op, ops[output.op].kind, output.field,
                          victim.op, ops[victim.op].kind, victim.field,
                          std::min(other->end, extent.end) - extent.begin));
    }
    if (any == nullptr || extent.end > any->end) any = &extent;
    if (extent.written) written = &extent;
  }
  return absl::OkStatus();
}

absl::Status InOp(size_t index, const absl::Status& status) {
  return status.ok() ? status
                     : In(absl::StrCat("ops[", index, "]").c_str(), status);
}

}  // namespace remul::server
