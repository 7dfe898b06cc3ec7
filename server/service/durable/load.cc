#include "server/service/durable/load.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/service/durable/kinds.h"

namespace remul::server {
namespace {

struct Kind {
  const char* name;
  absl::StatusOr<NameEntry> (*load)(Loading&);
};
// In the order of loading.
constexpr Kind kKinds[] = {{kTensorKind, LoadTensor},
                           {kProgramKind, LoadProgram},
                           {kIndexKind, LoadIndex}};

// Its index in kKinds, or their number.
size_t KindOf(const Record& record) {
  return absl::c_find_if(
             kKinds,
             [&](const Kind& kind) { return record.kind == kind.name; }) -
         std::begin(kKinds);
}

std::string Named(const Record& record) {
  return absl::StrFormat("%s of the tenant %s", Quoted(record.name),
                         Quoted(record.tenant));
}

absl::Status Load(const Record& record, const Caller& caller,
                  DataFolder& folder, Store& store, Scheduler& scheduler) {
  REMUL_ASSIGN_OR_RETURN(RecordReader reader, folder.Read(record));
  Copier copier(store, scheduler, caller);
  Loading loading{store,  scheduler, copier, caller.tenant,
                  record, reader,    folder};
  Swap swap;
  absl::StatusOr<NameEntry> entry = kKinds[KindOf(record)].load(loading);
  // Any error may come from bytes whose checksum has yet to be seen.
  const bool unchecked = !entry.ok() && !absl::IsDataLoss(entry.status()) &&
                         !absl::IsCancelled(entry.status());
  if (unchecked && reader.in_part())
    REMUL_RETURN_IF_ERROR(reader.NextPart().status());
  REMUL_ASSIGN_OR_RETURN(swap.entry, std::move(entry));
  REMUL_RETURN_IF_ERROR(copier.Wait());
  swap.entry.name = record.name;
  swap.entry.generation = record.generation;
  swap.entry.on_disk = true;
  if (record.expires_us != 0) {
    swap.entry.expiry =
        Clock::now() + std::chrono::microseconds(
                           record.expires_us - absl::ToUnixMicros(absl::Now()));
  }
  store.names.Set(caller.tenant, {&swap, 1});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> Loading::ChooseDevice(int64_t bytes) const {
  if (record.device < std::ssize(store.heaps) &&
      store.heaps[record.device]->TensorRoom(tenant) >= bytes)
    return static_cast<int>(record.device);
  return scheduler.ChooseDevice(std::nullopt,
                                {.tenant = tenant, .new_bytes = bytes});
}

absl::StatusOr<LoadReport> LoadNames(DataFolder& folder, Store& store,
                                     Scheduler& scheduler,
                                     const TenantTable& tenants,
                                     const std::atomic<bool>* stop) {
  REMUL_ASSIGN_OR_RETURN(std::vector<Record> records, folder.Records());
  std::ranges::sort(records, {}, [](const Record& record) {
    return std::pair(KindOf(record), record.id);
  });
  LoadReport report;
  std::map<std::string, int64_t> of_unknown_tenants;
  std::vector<Edit> expired;
  for (const Record& record : records) {
    const std::optional<Tenant> tenant = tenants.Find(record.tenant);
    absl::Status status;
    if (record.checksum != record.ComputeChecksum()) {
      status = absl::DataLossError("its entry in the manifest is damaged");
    } else if (record.expires_us != 0 &&
               record.expires_us <= absl::ToUnixMicros(absl::Now())) {
      expired.push_back({.record = record});
    } else if (!tenant) {
      ++of_unknown_tenants[record.tenant];
    } else if (KindOf(record) == std::size(kKinds)) {
      report.warnings.push_back(
          absl::StrFormat("%s is kept but not served, since this release does "
                          "not know the kind %s",
                          Named(record), Quoted(record.kind)));
    } else if (store.names.Find(*tenant, record.name).ok()) {
      report.warnings.push_back(
          Named(record) +
          " is kept but not served, since --preload has that name");
    } else {
      status = Load(record, {.tenant = *tenant, .cancelled = stop}, folder,
                    store, scheduler);
      if (status.ok()) ++report.loaded;
    }
    if (absl::IsDataLoss(status) || absl::IsInvalidArgument(status)) {
      report.errors.push_back(absl::StrFormat("%s is not served: %s",
                                              Named(record), status.message()));
    } else if (!status.ok()) {
      return absl::Status(status.code(),
                          absl::StrFormat("cannot load %s: %s", Named(record),
                                          status.message()));
    }
  }
  for (const auto& [tenant, count] : of_unknown_tenants) {
    report.warnings.push_back(absl::StrFormat(
        "%d names are kept but not served, since there is no tenant %s", count,
        Quoted(tenant)));
  }
  // Where there is damage, what looks useless may be what mends it.
  if (!report.errors.empty()) return report;
  folder.DeleteLeftovers();
  std::vector<Edit*> edits;
  edits.reserve(expired.size());
  for (Edit& edit : expired) edits.push_back(&edit);
  // The next start tries again.
  folder.Commit(edits).IgnoreError();
  return report;
}

}  // namespace remul::server
