// A tensor's description is its remul.v1.Layout. Its parts have one tensor
// each, and are joined along the first axis.

#include <algorithm>
#include <utility>

#include "common/status_macros.h"
#include "common/wire.h"
#include "server/service/durable/kinds.h"

namespace remul::server {
namespace {

// The tensor's last `elements`, which are whole rows.
absl::StatusOr<View> LastRows(const std::shared_ptr<StoredTensor>& tensor,
                              int64_t elements) {
  const Layout& whole = tensor->layout();
  const int64_t cols = tensor->padded().cols();
  REMUL_ASSIGN_OR_RETURN(
      Layout rows, Layout::Create(whole.dtype(), Dims{elements / cols, cols},
                                  {}, whole.elements() - elements));
  return View{std::move(rows), {.tensor = tensor}};
}

absl::Status ReadAcrossParts(RecordReader& reader, std::span<char> bytes) {
  while (!bytes.empty()) {
    if (reader.left() == 0) {
      REMUL_ASSIGN_OR_RETURN(const bool more, reader.NextPart());
      if (!more) return reader.Damaged("rows are missing");
    }
    const int64_t count = std::min(reader.left(), std::ssize(bytes));
    REMUL_RETURN_IF_ERROR(reader.Read(bytes.first(count)));
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<PartTensor>> SaveTensor(
    const std::shared_ptr<StoredTensor>& tensor, int64_t saved_rows,
    Record& record) {
  v1::Layout description;
  ToWire(tensor->layout(), description);
  record.kind = kTensorKind;
  record.device = tensor->home();
  record.description = description.SerializeAsString();

  Dims shape = tensor->layout().shape();
  if (saved_rows != 0) shape[0] -= saved_rows;
  REMUL_ASSIGN_OR_RETURN(Layout added,
                         Layout::Create(tensor->layout().dtype(), shape));
  REMUL_ASSIGN_OR_RETURN(View rows, LastRows(tensor, added.elements()));
  return std::vector<PartTensor>{{"values", std::move(added), std::move(rows)}};
}

absl::StatusOr<NameEntry> LoadTensor(Loading& loading) {
  RecordReader& reader = loading.reader;
  v1::Layout description;
  const bool parsed = description.ParseFromString(loading.record.description);
  absl::StatusOr<Layout> layout = FromWire(description);
  if (!parsed || !layout.ok()) return reader.Damaged("it has no proper layout");

  std::shared_ptr<StoredTensor> tensor = loading.store.NewTensor(*layout);
  REMUL_ASSIGN_OR_RETURN(const int device,
                         loading.ChooseDevice(tensor->padded().bytes()));
  tensor->AllowGrowth();
  JobBuilder builder = loading.copier.NewJob(device);
  REMUL_RETURN_IF_ERROR(builder.Allocate(*tensor));
  REMUL_ASSIGN_OR_RETURN(const View rows, LastRows(tensor, layout->elements()));
  REMUL_RETURN_IF_ERROR(loading.copier.Fill(
      {&rows, 1},
      [&](std::span<char> bytes) { return ReadAcrossParts(reader, bytes); }));
  for (bool more = true; more;) {
    if (reader.left() != 0) return reader.Damaged("it has too many rows");
    REMUL_ASSIGN_OR_RETURN(more, reader.NextPart());
  }
  REMUL_RETURN_IF_ERROR(loading.copier.Wait());
  builder.ClearPadding(*tensor);
  REMUL_RETURN_IF_ERROR(loading.copier.Start(std::move(builder)));
  return NameEntry{.tensor = std::move(tensor)};
}

}  // namespace remul::server
