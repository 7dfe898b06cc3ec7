#include "server/job/backward.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace remul::server {
namespace {

Factor Transposed(Factor factor) {
  factor.transposed = !factor.transposed;
  return factor;
}
Factor Conjugated(Factor factor) {
  factor.conjugate = !factor.conjugate;
  return factor;
}

struct Axis {
  int64_t size;
  int64_t stride;
};
using Axes = std::vector<Axis>;

absl::StatusOr<Layout> LayoutOf(DType dtype, const Axes& axes, int64_t offset) {
  Dims shape;
  Dims strides;
  for (const Axis& axis : axes) {
    shape.push_back(axis.size);
    strides.push_back(axis.stride);
  }
  return Layout::Create(dtype, shape, strides, offset);
}

// Axis `i` of `layout` once it has been broadcast to `rank` axes, of which that
// one has the size `size`.
Axis BroadcastAxis(const Layout& layout, int rank, int i, int64_t size) {
  const int own = i - (rank - layout.rank());
  return {size,
          own < 0 || layout.shape()[own] == 1 ? 0 : layout.strides()[own]};
}

// The one axis that steps through `axes` in order, if there is one.
std::optional<Axis> Joined(const Axes& axes) {
  Axis joined{1, 0};
  bool contiguous = true;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    contiguous &= joined.size == 1 || joined.stride == axis.stride * axis.size;
    joined = {joined.size * axis.size, axis.stride};
  }
  if (contiguous || joined.size == 0) return joined;
  return std::nullopt;
}

// `matrices`, which are [..., m, k], as an operand of a product with the batch
// axes of `result`. Their other batch axes, of those in `product`, join k.
absl::StatusOr<View> FoldIntoDepth(const View& matrices, const Layout& product,
                                   const Layout& result, const Store& store,
                                   std::vector<GemmTask::Gather>& gathers) {
  const Layout& layout = matrices.layout;
  const int rank = product.rank();
  // Those that are kept have the operand's own size, which may be 1.
  Axes kept;
  Axes summed;
  for (int i = 0; i < rank - 2; ++i) {
    const int own = i - (rank - result.rank());
    const Axis axis = BroadcastAxis(layout, rank, i, product.shape()[i]);
    const bool sums = own < 0 || result.shape()[own] != axis.size;
    if (sums) summed.push_back(axis);
    if (own >= 0) kept.push_back(sums ? Axis{1, 0} : axis);
  }
  const Axis rows{layout.shape()[layout.rank() - 2],
                  layout.strides()[layout.rank() - 2]};
  summed.push_back({layout.shape().back(), layout.strides().back()});
  // This also bounds the sizes that are multiplied below.
  REMUL_RETURN_IF_ERROR(LayoutOf(layout.dtype(), summed, 0).status());
  if (const std::optional<Axis> depth = Joined(summed)) {
    kept.insert(kept.end(), {rows, *depth});
    REMUL_ASSIGN_OR_RETURN(Layout folded,
                           LayoutOf(layout.dtype(), kept, layout.offset()));
    return View{std::move(folded), matrices.source};
  }

  // The copy keeps the order in which the elements lie, and repeats nothing.
  const bool by_columns = rows.stride < summed.back().stride;
  Axes from;
  for (const Axis& axis : kept) {
    if (axis.stride != 0) from.push_back(axis);
  }
  Dims shape;
  for (const Axis& axis : from) shape.push_back(axis.size);
  int64_t depth = 1;
  for (const Axis& axis : summed) depth *= axis.size;
  shape.insert(shape.end(), {by_columns ? depth : rows.size,
                             by_columns ? rows.size : depth});
  from.insert(from.end(), summed.begin(), summed.end());
  from.insert(by_columns ? from.end() : from.end() - std::ssize(summed), rows);
  REMUL_ASSIGN_OR_RETURN(Layout source,
                         LayoutOf(layout.dtype(), from, layout.offset()));
  REMUL_ASSIGN_OR_RETURN(Layout copy,
                         Layout::Create(layout.dtype(), source.shape()));
  REMUL_ASSIGN_OR_RETURN(Layout packed, Layout::Create(layout.dtype(), shape));
  const Source tensor{.tensor = store.NewTensor(packed)};
  gathers.push_back(
      {{std::move(source), matrices.source}, {std::move(copy), tensor}});

  if (by_columns) packed = packed.Transposed();
  int next = 0;
  for (Axis& axis : kept) {
    if (axis.stride != 0) axis.stride = packed.strides()[next++];
  }
  kept.insert(kept.end(), {{rows.size, packed.strides()[next]},
                           {depth, packed.strides()[next + 1]}});
  REMUL_ASSIGN_OR_RETURN(Layout folded, LayoutOf(layout.dtype(), kept, 0));
  return View{std::move(folded), tensor};
}

}  // namespace

absl::Status Backward::Check() const {
  const DType dtype = a.view.layout.dtype();
  if (SizeOf(dtype) == 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a is %s, which has no gradients; cast it to a float "
                        "of 16 bits or more",
                        DTypeName(dtype)));
  }
  REMUL_ASSIGN_OR_RETURN(const GemmDesc forward,
                         GemmDesc::Create({.a = a.Applied(),
                                           .b = b.Applied(),
                                           .output = dtype,
                                           .alpha = alpha,
                                           .options = options}));
  if (grad.layout.dtype() == dtype &&
      grad.layout.shape() == forward.d().shape())
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "grad is %s but the product is %s; give one of that type and shape",
      grad.layout.ToString(), forward.d().ToString()));
}

absl::StatusOr<GemmTask> LowerGradient(const Backward& backward,
                                       const GradientSpec& gradient,
                                       const Store& store) {
  // The gradients of op(a) and op(b) are conj(alpha) times grad @ op(b)' and
  // op(a)' @ grad, where ' is the conjugate transpose. op is then undone.
  const Factor& own = gradient.of_a ? backward.a : backward.b;
  Factor left = Conjugated(Transposed(gradient.of_a ? backward.b : backward.a));
  Factor right{backward.grad};
  if (gradient.of_a != own.transposed) std::swap(left, right);
  if (own.transposed) {
    left = Transposed(left);
    right = Transposed(right);
  }
  if (own.conjugate) {
    left = Conjugated(left);
    right = Conjugated(right);
  }

  std::vector<GemmTask::Gather> gathers;
  const auto fold = [&](const Factor& factor) {
    return FoldIntoDepth({factor.Applied(), factor.view.source},
                         backward.grad.layout, own.view.layout, store, gathers);
  };
  REMUL_ASSIGN_OR_RETURN(const View a, fold(left));
  REMUL_ASSIGN_OR_RETURN(const View b, fold(Transposed(right)));
  GemmSpec spec{
      .a = a.layout,
      .b = b.layout.Transposed(),
      .output = gradient.output,
      .alpha = own.conjugate ? backward.alpha : std::conj(backward.alpha),
      .beta = gradient.beta,
      .conjugate_a = left.conjugate,
      .conjugate_b = right.conjugate,
      .options = backward.options};
  spec.options.algorithm = gradient.algorithm;
  if (gradient.c) spec.c = gradient.c->layout;
  REMUL_ASSIGN_OR_RETURN(GemmDesc desc, GemmDesc::Create(std::move(spec)));
  return GemmTask{.desc = std::move(desc),
                  .a = a.source,
                  .b = b.source,
                  .c = gradient.c ? gradient.c->source : Source(),
                  .gathers = std::move(gathers)};
}

}  // namespace remul::server
