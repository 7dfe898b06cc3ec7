#include "server/service/output_store.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"
#include "server/service/decoder.h"
#include "server/service/programs.h"

namespace remul::server {
namespace {

constexpr std::chrono::milliseconds kLongestTtl = std::chrono::years(100);

}  // namespace

void Describe(const NameEntry& entry, v1::TensorInfo& info) {
  info.set_name(entry.name);
  info.set_generation(entry.generation);
  info.set_preloaded(entry.preloaded);
  ToWire(entry.tensor->layout(), *info.mutable_layout());
  for (const int device : entry.tensor->Devices()) info.add_devices(device);
}

absl::StatusOr<Swap> CheckSwap(const v1::Store& message, NameEntry entry,
                               const Store& store, Tenant tenant) {
  REMUL_RETURN_IF_ERROR(CheckKnown(message));
  if (!message.handle().empty())
    return absl::InvalidArgumentError("handle is only for an unnamed tensor");
  const std::chrono::milliseconds ttl(message.ttl_ms());
  if (ttl.count() < 0 || ttl > kLongestTtl) {
    return absl::InvalidArgumentError(
        absl::StrFormat("ttl_ms is %d; it must be from 0 to %d", ttl.count(),
                        kLongestTtl.count()));
  }
  const std::string& name = message.name();
  if (std::ssize(name) > store.limits.name_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("name has %d bytes but the limit is %d", name.size(),
                        store.limits.name_bytes));
  }
  if (absl::c_any_of(name, [](char c) { return absl::ascii_iscntrl(c); })) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "name is %s, which has a control character", Quoted(name)));
  }
  entry.on_disk = !message.memory_only();
  Swap swap{std::move(entry)};
  if (message.has_if_generation()) swap.expected = message.if_generation();
  REMUL_RETURN_IF_ERROR(store.names.Check(tenant, swap));
  return swap;
}

OutputStore::~OutputStore() {
  for (const auto& [tensor, info, chosen] : unnamed_) {
    if (info->handle().empty()) continue;
    store_.leases.Remove<std::shared_ptr<StoredTensor>>(tenant_, info->handle())
        .IgnoreError();
  }
}

absl::Status OutputStore::Add(const v1::Store& message,
                              std::shared_ptr<StoredTensor> tensor,
                              v1::TensorInfo& info) {
  if (!message.name().empty())
    return AddNamed(message, {message.name(), std::move(tensor)}, &info);
  REMUL_RETURN_IF_ERROR(CheckKnown(message));
  if (message.has_if_generation() || message.ttl_ms() != 0) {
    return absl::InvalidArgumentError(
        "name is empty, but if_generation and ttl_ms need one");
  }
  if (const absl::Status lease = store_.leases.Check(tenant_, lease_);
      !lease.ok()) {
    return {lease.code(),
            absl::StrCat("name is empty, so a lease must own the tensor, but ",
                         lease.message())};
  }
  unnamed_.push_back({std::move(tensor), &info, message.handle()});
  return absl::OkStatus();
}

absl::Status OutputStore::Add(const v1::Store& message,
                              std::shared_ptr<const StoredProgram> program,
                              std::string definition, v1::ProgramInfo& info) {
  REMUL_RETURN_IF_ERROR(AddNamed(
      message, {.name = message.name(), .program = std::move(program)}, &info));
  swaps_.back().definition = std::move(definition);
  return absl::OkStatus();
}

absl::Status OutputStore::AddNamed(const v1::Store& message, NameEntry entry,
                                   Info info) {
  if (entry.tensor != nullptr) entry.tensor->AllowGrowth();
  REMUL_ASSIGN_OR_RETURN(Swap swap,
                         CheckSwap(message, std::move(entry), store_, tenant_));
  if (!names_.insert(message.name()).second) {
    return absl::InvalidArgumentError(
        absl::StrFormat("name is %s, which this request already stores under",
                        Quoted(message.name())));
  }
  swaps_.push_back(std::move(swap));
  named_.push_back({std::chrono::milliseconds(message.ttl_ms()), info});
  return absl::OkStatus();
}

absl::Status OutputStore::MakeHandles() {
  for (const auto& [tensor, info, chosen] : unnamed_) {
    if (!info->handle().empty()) continue;
    REMUL_ASSIGN_OR_RETURN(
        *info->mutable_handle(),
        store_.leases.Add(tenant_, lease_, tensor, {}, chosen));
    Describe({.tensor = tensor}, *info);
  }
  return absl::OkStatus();
}

ThreadPool* OutputStore::CommitPool(NameWriter& names) const {
  if (swaps_.empty()) return nullptr;
  int64_t bytes = 0;
  for (const Swap& swap : swaps_) {
    const NameEntry& entry = swap.entry;
    if (!entry.on_disk) continue;
    for (const auto& tensor : entry.program != nullptr
                                  ? entry.program->tensors
                                  : std::span(&entry.tensor, 1))
      bytes += tensor->layout().bytes();
  }
  return names.PoolFor(bytes);
}

absl::Status OutputStore::Commit(const Caller& caller, NameWriter& names) {
  if (unnamed_.empty() && named_.empty()) return absl::OkStatus();
  REMUL_RETURN_IF_ERROR(caller.Check(Clock::now()));
  if (!unnamed_.empty())
    REMUL_RETURN_IF_ERROR(store_.leases.Check(tenant_, lease_));
  REMUL_RETURN_IF_ERROR(MakeHandles());
  if (!named_.empty()) REMUL_RETURN_IF_ERROR(SwapNames(caller, names));
  unnamed_.clear();
  return absl::OkStatus();
}

absl::Status OutputStore::SwapNames(const Caller& caller, NameWriter& names) {
  for (size_t i = 0; i < named_.size(); ++i) {
    if (named_[i].ttl.count() != 0)
      swaps_[i].entry.expiry = Clock::now() + named_[i].ttl;
  }
  REMUL_RETURN_IF_ERROR(names.Commit(caller, swaps_));
  for (size_t i = 0; i < named_.size(); ++i)
    std::visit([&](auto* info) { Describe(swaps_[i].entry, *info); },
               named_[i].info);
  return absl::OkStatus();
}

}  // namespace remul::server
