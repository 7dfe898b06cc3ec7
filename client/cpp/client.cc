#include "remul/client.h"

#include <utility>

#include "client/cpp/cluster/names.h"
#include "client/cpp/results.h"
#include "common/wire.h"

namespace remul {
namespace {

using internal::After;
using internal::Cluster;
using internal::Deadline;
using internal::NameKind;
using internal::Request;
using internal::Results;
using internal::RunCall;
using internal::StoredRef;
using internal::TensorRef;
using internal::Wrap;

// Has a lane make an array.
struct EmptyCall final : internal::PendingCall {
  EmptyCall(Deadline deadline, Geometry wanted)
      : PendingCall(deadline), geometry(std::move(wanted)) {}

  absl::Status Encode(Request& /*request*/) const override { return {}; }
  absl::Status Send(internal::Lane& lane, Request& /*request*/) override {
    REMUL_ASSIGN_OR_RETURN(array, lane.Empty(geometry, deadline()));
    return absl::OkStatus();
  }
  void Decode(internal::Session& /*session*/, Request& /*request*/) override {}

  const Geometry geometry;
  Array array;
};

ServerInfo ToServerInfo(const v1::GetServerInfoResponse& from) {
  const v1::Limits& limits = from.limits();
  ServerInfo info{
      .version = from.version(),
      .instance = from.instance(),
      .socket_path = from.socket_path(),
      .limits = {limits.max_message_bytes(), limits.max_rank(),
                 limits.max_ops(), limits.max_name_bytes(),
                 limits.max_work_ms(), limits.lease_grace_ms(),
                 limits.upload_idle_ms(), limits.max_pinned_bytes(),
                 limits.max_queued_bytes(), limits.max_top_k(),
                 limits.max_tensors(), limits.max_regions(),
                 limits.max_leases(), limits.max_connections(),
                 limits.max_program_nodes(), limits.max_program_rows(),
                 limits.max_sequence_rows()},
      .features = {from.features().begin(), from.features().end()},
      .pinned_bytes = from.pinned_bytes(),
      .queued_bytes = from.queued_bytes(),
      .tenant = from.tenant()};
  for (const v1::DeviceInfo& device : from.devices()) {
    info.devices.push_back({.kind = device.kind(),
                            .name = device.name(),
                            .library = device.library(),
                            .memory_bytes = device.memory_bytes(),
                            .used_bytes = device.used_bytes(),
                            .plans_tuned = device.plans_tuned(),
                            .plans_waiting = device.plans_waiting(),
                            .tensor_bytes = device.tensor_bytes()});
    if (device.has_quota_bytes())
      info.devices.back().quota_bytes = device.quota_bytes();
    for (const v1::GemmTypes& types : device.gemm_types()) {
      const auto a = FromWire(types.a(), "a");
      const auto b = FromWire(types.b(), "b");
      const auto d = FromWire(types.d(), "d");
      if (a.ok() && b.ok() && d.ok())
        info.devices.back().gemm_types.push_back({*a, *b, *d, types.widened()});
    }
  }
  return info;
}

}  // namespace

const char* TransportName(Transport transport) {
  return transport == Transport::kLocal  ? "local"
         : transport == Transport::kGrpc ? "grpc"
                                         : "auto";
}

absl::StatusOr<Client> Client::Connect(std::string address,
                                       ConnectOptions options) {
  REMUL_ASSIGN_OR_RETURN(
      internal::Settings settings,
      internal::Settings::Create(std::move(address), std::move(options)));
  REMUL_ASSIGN_OR_RETURN(std::shared_ptr<Cluster> cluster,
                         Cluster::Open(std::move(settings)));
  return Client(std::move(cluster));
}

Client::Client(std::shared_ptr<Cluster> cluster)
    : cluster_(std::move(cluster)) {}

Client& Client::operator=(Client&& other) noexcept {
  const Client old(std::exchange(cluster_, std::move(other.cluster_)));
  return *this;
}

Client::~Client() {
  if (cluster_ == nullptr) return;
  // A callback that calls exit() may end a static client, which must not then
  // wait for that callback.
  if (cluster_->process().forked() || cluster_->submitted().IsInCallback()) {
    internal::Leak(std::move(cluster_));
  } else {
    cluster_->Close();
  }
}

Transport Client::transport() const {
  return cluster_->process().forked() ? Transport::kAuto
                                      : cluster_->Home().transport();
}

std::vector<std::string> Client::addresses() const {
  if (cluster_->process().forked()) return {};
  std::vector<std::string> targets;
  for (const internal::Session* session : cluster_->Healthy())
    targets.push_back(session->endpoint().target);
  return targets;
}

absl::StatusOr<RemoteTensor> Client::Put(const Operand& source,
                                         const PutOptions& options) const {
  const Deadline deadline = After(options.timeout);
  v1::Store store;
  REMUL_RETURN_IF_ERROR(internal::SetStore(options.name, options.ttl,
                                           options.if_generation,
                                           options.durable, store));
  absl::StatusOr<RemoteTensor> tensor;
  const auto put = [&](const StoredRef* old) {
    const auto encode = [&](Request& request) {
      auto& stored = request.placement().stored;
      if (old != nullptr) stored.push_back(old);
      if (options.beside)
        stored.push_back(Operand(*options.beside).stored()->tensor.get());
      SetDevice(options.device, request);
      REMUL_RETURN_IF_ERROR(AddCopy(
          "source", source, {"out", OutputOptions{.keep = true}}, request));
      *request.outputs()[0].message->mutable_store() = store;
      return absl::OkStatus();
    };
    const auto decode = [](Results results) { return *results.Take().kept; };
    tensor = RunCall<RemoteTensor>(*cluster_, deadline, encode, decode);
    return tensor.status();
  };
  REMUL_RETURN_IF_ERROR(
      ReplaceName(*cluster_, NameKind::kTensor, options.name, deadline, put));
  return tensor;
}

absl::StatusOr<RemoteTensor> Client::Get(const std::string& name,
                                         absl::Duration timeout) const {
  REMUL_ASSIGN_OR_RETURN(
      const auto tensor,
      FindName(*cluster_, NameKind::kTensor, name, After(timeout)));
  return Wrap(std::static_pointer_cast<TensorRef>(tensor));
}

absl::StatusOr<std::vector<RemoteTensor>> Client::List(
    const std::string& prefix, absl::Duration timeout) const {
  REMUL_ASSIGN_OR_RETURN(
      const auto found,
      ListNames(*cluster_, NameKind::kTensor, prefix, After(timeout)));
  std::vector<RemoteTensor> tensors;
  tensors.reserve(found.size());
  for (const auto& tensor : found)
    tensors.push_back(Wrap(std::static_pointer_cast<TensorRef>(tensor)));
  return tensors;
}

absl::Status Client::Delete(const std::string& name,
                            absl::Duration timeout) const {
  return DeleteName(*cluster_, name, After(timeout));
}

absl::StatusOr<RemoteTensor> Client::Append(const std::string& name,
                                            const Operand& rows,
                                            absl::Duration timeout) const {
  REMUL_ASSIGN_OR_RETURN(AppendResult result,
                         AppendRows(name, rows, {.timeout = timeout}));
  return std::move(result.tensor);
}

absl::StatusOr<AppendResult> Client::AppendRows(
    const std::string& name, const Operand& rows,
    const AppendOptions& options) const {
  REMUL_RETURN_IF_ERROR(internal::CheckText("name", name));
  if (options.if_generation == 0) {
    return absl::FailedPreconditionError(
        "if_generation is 0, which demands an unused name, but rows can only "
        "be added to a tensor");
  }
  const Deadline deadline = After(options.timeout);
  int64_t count = 0;

  std::shared_ptr<StoredRef> holder;
  if (cluster_->only() == nullptr) {
    REMUL_ASSIGN_OR_RETURN(
        holder, FindName(*cluster_, NameKind::kTensor, name, deadline));
  }
  const auto encode = [&](Request& request) -> absl::Status {
    REMUL_ASSIGN_OR_RETURN(const Request::Source source,
                           request.Resolve("rows", rows));
    v1::AppendRowsRequest& append = *request.message().mutable_append_rows();
    append.mutable_tensor()->set_name(name);
    append.mutable_tensor()->set_if_generation(
        options.if_generation.value_or(0));
    count = source.geometry.rank() > 0 ? source.geometry.shape()[0] : 0;
    if (holder) request.placement().stored.push_back(holder.get());
    request.AddInput(source, *append.mutable_rows());
    return absl::OkStatus();
  };
  const auto decode = [](Results results) {
    return results.session.Refer(
        results.request.response().append_rows().tensor());
  };
  REMUL_ASSIGN_OR_RETURN(auto grown, RunCall<std::shared_ptr<TensorRef>>(
                                         *cluster_, deadline, encode, decode));
  const int64_t first_row = grown->version().whole.shape()[0] - count;
  return AppendResult{Wrap(std::move(grown)), first_row};
}

absl::StatusOr<Array> Client::Empty(DType dtype, Dims shape,
                                    absl::Duration timeout) const {
  EmptyCall call(After(timeout), Geometry(dtype, shape));
  // Create also says what is wrong with a bad shape, which has no elements.
  if (call.geometry.elements() == 0)
    return Array::Create(dtype, std::move(shape));
  REMUL_RETURN_IF_ERROR(cluster_->process().Check());
  REMUL_RETURN_IF_ERROR(cluster_->Home().Run(call));
  return std::move(call.array);
}

absl::StatusOr<ServerInfo> Client::Info(absl::Duration timeout) const {
  const auto encode = [](Request& request) {
    request.placement().stores = true;  // It concerns the home.
    request.message().mutable_get_server_info();
    return absl::OkStatus();
  };
  const auto decode = [](Results results) {
    return ToServerInfo(results.request.response().get_server_info());
  };
  return RunCall<ServerInfo>(*cluster_, After(timeout), encode, decode);
}

}  // namespace remul
