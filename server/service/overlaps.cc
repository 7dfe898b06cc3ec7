#include "server/service/overlaps.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"

namespace remul::server {
namespace {

// The bytes from the first element of a view in a region to its last.
struct Extent {
  intptr_t begin;
  intptr_t end;
  size_t op;
  const char* field;
  bool written;
};

// Whether input number `index` is a c that its own result replaces.
bool IsUpdatedInPlace(const CheckedOp& op, size_t index) {
  return absl::c_any_of(
      op.outputs, [&](const std::optional<CheckedOutput>& output) {
        return output && output->c == index && output->region &&
               op.inputs[index].view.source.host ==
                   output->region->source.host &&
               output->gemm->desc.spec().c == output->region->layout;
      });
}

}  // namespace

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
    for (const auto& output : ops[i].outputs) {
      if (output && output->region) add(*output->region, output->field, true);
    }
    for (size_t j = 0; j < ops[i].inputs.size(); ++j) {
      if (!IsUpdatedInPlace(ops[i], j))
        add(ops[i].inputs[j].view, ops[i].inputs[j].field, false);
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

}  // namespace remul::server
