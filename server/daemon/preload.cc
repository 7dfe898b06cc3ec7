#include "server/daemon/preload.h"

#include <algorithm>
#include <future>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"
#include "server/daemon/checkpoint.h"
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
                    const std::string& name, const CallContext& context,
                    Service& service) {
  if (name.empty()) return absl::InvalidArgumentError("a name cannot be empty");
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
  finish.mutable_store()->set_name(name);
  v1::FinishUploadResponse finished;
  return Await([&](Done done) {
    service.FinishUpload(context, finish, finished, std::move(done));
  });
}

absl::Status Load(const PreloadSource& source, Service& service, Store& store,
                  const std::atomic<bool>* stop) {
  const std::optional<Tenant> tenant =
      service.tenants().Find(source.tenant.empty() ? "default" : source.tenant);
  if (!tenant)
    return absl::InvalidArgumentError(
        source.tenant.empty()
            ? "with --tokens, say whose it is: TENANT=PATH"
            : Quoted(source.tenant) +
                  " is not a tenant in --tokens; a prefix ends in / . or :");
  REMUL_ASSIGN_OR_RETURN(const std::vector<Shard> shards,
                         OpenCheckpoint(source.path));

  const Caller caller{.tenant = *tenant, .cancelled = stop};
  const std::string lease = store.leases.Open(caller);
  const absl::Cleanup close = [&] {
    store.leases.Close(*tenant, lease).IgnoreError();
  };
  const CallContext context{.caller = caller, .lease = &lease};
  for (const auto& [path, file] : shards) {
    int count = 0;
    for (const Safetensors::Entry& entry : file.entries) {
      if (!entry.layout) {
        spdlog::warn("{}: left out {}, whose type {} remul does not have", path,
                     Quoted(entry.name), Quoted(entry.type));
        continue;
      }
      const std::string name = source.prefix + entry.name;
      if (store.names.Find(*tenant, name).ok())
        return absl::AlreadyExistsError(Quoted(name) +
                                        " is in an earlier file too");
      if (const absl::Status status =
              Upload(file, entry, name, context, service);
          !status.ok())
        return {status.code(),
                absl::StrCat(Quoted(name), ": ", status.message())};
      store.names.Freeze(*tenant, name);
      ++count;
    }
    spdlog::info("preloaded {} tensors from {}", count, path);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Preload(const PreloadSource& source, Service& service,
                     Store& store, const std::atomic<bool>* stop) {
  const absl::Status status = Load(source, service, store, stop);
  if (status.ok()) return absl::OkStatus();
  return {status.code(),
          absl::StrCat("--preload ", source.given, ": ", status.message())};
}

}  // namespace remul::server
