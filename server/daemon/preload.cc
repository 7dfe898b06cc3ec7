#include "server/daemon/preload.h"

#include <algorithm>
#include <filesystem>
#include <future>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"
#include "server/daemon/safetensors.h"
#include "spdlog/spdlog.h"

namespace remul::server {
namespace {

// Makes a call of the service that answers by a Done, and waits for that.
template <typename Start>
absl::Status Await(Start start) {
  std::promise<absl::Status> promise;
  std::future<absl::Status> answer = promise.get_future();
  start([promise = std::move(promise)](absl::Status status) mutable {
    promise.set_value(std::move(status));
  });
  return answer.get();
}

// Uploads it as a client would.
absl::Status Upload(const Safetensors& file, const Safetensors::Entry& entry,
                    const CallContext& context, Service& service) {
  if (entry.name.empty())
    return absl::InvalidArgumentError("a name cannot be empty");
  v1::BeginUploadRequest begin;
  ToWire(*entry.layout, *begin.mutable_layout());
  begin.set_lease(*context.lease);
  v1::BeginUploadResponse begun;
  REMUL_RETURN_IF_ERROR(service.BeginUpload(context, begin, begun));

  v1::WriteUploadRequest chunk;
  chunk.set_upload(begun.upload());
  for (int64_t at = entry.begin; at < entry.end; at += kMiB) {
    chunk.set_offset(at - entry.begin);
    chunk.mutable_data()->resize(std::min(kMiB, entry.end - at));
    REMUL_RETURN_IF_ERROR(file.Read(at, *chunk.mutable_data()));
    REMUL_RETURN_IF_ERROR(Await([&](Done done) {
      service.WriteChunk(context, chunk, std::move(done));
    }));
  }

  v1::FinishUploadRequest finish;
  finish.set_upload(begun.upload());
  finish.mutable_store()->set_name(entry.name);
  v1::FinishUploadResponse finished;
  return Await([&](Done done) {
    service.FinishUpload(context, finish, finished, std::move(done));
  });
}

absl::Status Load(const std::string& value, Service& service, Store& store,
                  const std::atomic<bool>* stop) {
  // A path may have an equals sign of its own.
  std::error_code ignored;
  const size_t equals = value.find_first_of("=/");
  const bool has_tenant = equals != std::string::npos && value[equals] == '=' &&
                          !std::filesystem::exists(value, ignored);
  const std::string name = has_tenant ? value.substr(0, equals) : "default";
  const std::string path = has_tenant ? value.substr(equals + 1) : value;
  const std::optional<Tenant> tenant = service.tenants().Find(name);
  if (!tenant)
    return absl::InvalidArgumentError(
        has_tenant ? Quoted(name) + " is not a tenant in --tokens"
                   : "with --tokens, say whose it is: TENANT=FILE");
  REMUL_ASSIGN_OR_RETURN(const Safetensors file, Safetensors::Open(path));

  const Caller caller{.tenant = *tenant, .cancelled = stop};
  const std::string lease = store.leases.Open(caller);
  const absl::Cleanup close = [&] {
    store.leases.Close(*tenant, lease).IgnoreError();
  };
  const CallContext context{.caller = caller, .lease = &lease};
  int count = 0;
  for (const Safetensors::Entry& entry : file.entries) {
    if (!entry.layout) {
      spdlog::warn("{}: left out {}, whose type {} remul does not have", path,
                   Quoted(entry.name), Quoted(entry.type));
      continue;
    }
    if (store.names.Find(*tenant, entry.name).ok())
      return absl::AlreadyExistsError(Quoted(entry.name) +
                                      " is in an earlier file too");
    if (const absl::Status status = Upload(file, entry, context, service);
        !status.ok())
      return {status.code(),
              absl::StrCat(Quoted(entry.name), ": ", status.message())};
    store.names.Freeze(*tenant, entry.name);
    ++count;
  }
  spdlog::info("preloaded {} tensors from {}", count, path);
  return absl::OkStatus();
}

}  // namespace

absl::Status Preload(const std::string& value, Service& service, Store& store,
                     const std::atomic<bool>* stop) {
  const absl::Status status = Load(value, service, store, stop);
  if (status.ok()) return absl::OkStatus();
  return {status.code(),
          absl::StrCat("--preload ", value, ": ", status.message())};
}

}  // namespace remul::server
