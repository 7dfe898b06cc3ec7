#include "remul/client.h"

#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/chain_ops.h"
#include "client/cpp/fleet.h"
#include "client/cpp/names.h"
#include "client/cpp/ops.h"
#include "client/cpp/products.h"
#include "common/status_macros.h"
#include "common/wire.h"

namespace remul {
namespace {

using internal::After;
using internal::CheckText;
using internal::Deadline;
using internal::Fleet;
using internal::Needs;
using internal::Request;
using internal::Session;
using internal::Stored;
using internal::StoredList;
using internal::StoredView;

absl::Status DecodeMatmul(const Operand& a, const Operand& b,
                          const MatmulOptions& options, Session& session,
                          Request& request, MatmulResult& result) {
  result.report = ReportOf(request);
  int index = 0;
  return TakeProduct(a, b, options, session, request, index, result);
}

using Promise = std::promise<absl::StatusOr<MatmulResult>>;

// `Receiver` is a Callback or a Promise.
template <typename Receiver>
class SubmittedMatmul final : public internal::AsyncCall {
 public:
  // Unless `obstacle` is OK, the call ends with that.
  SubmittedMatmul(absl::Status&& obstacle, Operand&& a, Operand&& b,
                  MatmulOptions&& options, Receiver&& receiver)
      : obstacle_(std::move(obstacle)),
        a_(std::move(a)),
        b_(std::move(b)),
        options_(std::move(options)),
        receiver_(std::move(receiver)) {}

  absl::Status Encode(Request& request) override {
    return obstacle_.ok() ? EncodeMatmul(a_, b_, options_, request) : obstacle_;
  }
  absl::Status Decode(Session& session, Request& request) override {
    return DecodeMatmul(a_, b_, options_, session, request, result_.emplace());
  }
  Needs needs() const override { return Needs::Of(a_, b_, options_); }
  void Finish(absl::Status status) override {
    status.ok() ? Deliver(*std::move(result_)) : Deliver(std::move(status));
  }

 private:
  template <typename Result>
  void Deliver(Result&& result) {
    if constexpr (std::is_same_v<Receiver, Promise>) {
      receiver_.set_value(std::forward<Result>(result));
    } else {
      receiver_(std::forward<Result>(result));
    }
  }

  const absl::Status obstacle_;
  const Operand a_;
  const Operand b_;
  const MatmulOptions options_;
  Receiver receiver_;
  std::optional<MatmulResult> result_;
};

template <typename Receiver>
void SubmitMatmul(Fleet& fleet, Operand&& a, Operand&& b,
                  MatmulOptions&& options,
                  std::type_identity_t<Receiver>&& receiver) {
  const Deadline deadline = After(options.timeout);
  Session* session = fleet.only();
  absl::Status obstacle;
  if (session == nullptr) {
    const auto chosen = fleet.Choose(Needs::Of(a, b, options));
    obstacle = chosen.status();
    session = chosen.ok() ? *chosen : &fleet.Home();
  }
  session->Submit<SubmittedMatmul<Receiver>>(
      deadline, std::move(obstacle), std::move(a), std::move(b),
      std::move(options), std::move(receiver));
}

ServerInfo ToServerInfo(const v1::GetServerInfoResponse& from) {
  const v1::Limits& limits = from.limits();
  ServerInfo info{.version = from.version(),
                  .instance = from.instance(),
                  .socket_path = from.socket_path(),
                  .limits = {limits.max_message_bytes(), limits.max_rank(),
                             limits.max_ops(), limits.max_name_bytes(),
                             limits.max_work_ms(), limits.lease_grace_ms(),
                             limits.upload_idle_ms(), limits.max_pinned_bytes(),
                             limits.max_queued_bytes(), limits.max_top_k(),
                             limits.max_tensors(), limits.max_regions(),
                             limits.max_leases(), limits.max_connections()},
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
                            .plans_waiting = device.plans_waiting()});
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
  REMUL_ASSIGN_OR_RETURN(std::shared_ptr<Fleet> fleet,
                         Fleet::Open(std::move(settings)));
  return Client(std::move(fleet));
}

Client::Client(std::shared_ptr<Fleet> fleet) : fleet_(std::move(fleet)) {}

Client& Client::operator=(Client&& other) noexcept {
  const Client old(std::exchange(fleet_, std::move(other.fleet_)));
  return *this;
}

Client::~Client() {
  if (fleet_ != nullptr) fleet_->Close();
}

Transport Client::transport() const { return fleet_->Home().transport(); }

std::vector<std::string> Client::addresses() const {
  std::vector<std::string> targets;
  for (const Session* session : fleet_->Healthy())
    targets.push_back(session->endpoint().target);
  return targets;
}

absl::StatusOr<MatmulResult> Client::Matmul(
    const Operand& a, const Operand& b, const MatmulOptions& options) const {
  return fleet_->Call(
      After(options.timeout), [&] { return Needs::Of(a, b, options); },
      [&](Request& request) { return EncodeMatmul(a, b, options, request); },
      [&](Session& session, Request& request) -> absl::StatusOr<MatmulResult> {
        MatmulResult result;
        REMUL_RETURN_IF_ERROR(
            DecodeMatmul(a, b, options, session, request, result));
        return result;
      });
}

absl::StatusOr<std::vector<MatmulResult>> Client::MatmulMany(
    std::span<const Product> products, const CallOptions& options) const {
  if (products.empty()) return std::vector<MatmulResult>();
  const auto encode = [&](Request& request) {
    SetDevice(options.device, request);
    for (size_t i = 0; i < products.size(); ++i) {
      const auto& [a, b, own] = products[i];
      absl::Status status = internal::CheckNoCallOptions(own, "MatmulMany");
      if (status.ok()) status = AddMatmul(a, b, own, request);
      if (!status.ok())
        return internal::Within(absl::StrCat("products[", i, "]"), status);
    }
    return absl::OkStatus();
  };
  const auto decode =
      [&](Session& session,
          Request& request) -> absl::StatusOr<std::vector<MatmulResult>> {
    const CallReport report = ReportOf(request);
    std::vector<MatmulResult> results;
    results.reserve(products.size());
    int index = 0;
    for (const auto& [a, b, own] : products) {
      REMUL_RETURN_IF_ERROR(TakeProduct(a, b, own, session, request, index,
                                        results.emplace_back()));
      results.back().report = report;
    }
    return results;
  };
  const auto needs = [&] {
    Needs all;
    for (const auto& [a, b, own] : products) all.AddAll(a, b, own);
    return all;
  };
  return fleet_->Call(After(options.timeout), needs, encode, decode);
}

absl::StatusOr<BackwardResult> Client::MatmulBackward(
    const Operand& a, const Operand& b, const Operand& grad,
    const BackwardOptions& options) const {
  return fleet_->Call(
      After(options.timeout), [&] { return Needs::Of(a, b, grad, options); },
      [&](Request& request) {
        SetDevice(options.device, request);
        return AddBackward(a, b, grad, options, request);
      },
      [&](Session& session,
          Request& request) -> absl::StatusOr<BackwardResult> {
        BackwardResult result{.report = ReportOf(request)};
        for (int i = 0; i <= request.last_output(); ++i) {
          REMUL_RETURN_IF_ERROR(TakeOutput(
              session, request, i,
              request.outputs()[i].number == 0 ? result.da : result.db));
        }
        return result;
      });
}

absl::StatusOr<TopKResult> Client::TopK(const Operand& source, int k,
                                        const TopKOptions& options) const {
  return fleet_->Call(
      After(options.timeout), [&] { return Needs::Of(source, options); },
      [&](Request& request) {
        SetDevice(options.device, request);
        return AddTopK(source, k, options, request);
      },
      [&](Session& session, Request& request) -> absl::StatusOr<TopKResult> {
        TopKResult result{.report = ReportOf(request)};
        REMUL_RETURN_IF_ERROR(TakeOutput(session, request, 0, result.values));
        REMUL_RETURN_IF_ERROR(TakeOutput(session, request, 1, result.indices));
        return result;
      });
}

absl::StatusOr<ChainResult> Client::Run(const Chain& chain,
                                        const CallOptions& options) const {
  const internal::ChainOps& ops = internal::ChainOps::Of(chain);
  if (ops.empty()) return ChainResult();
  return fleet_->Call(
      After(options.timeout), [&] { return ops.needs(); },
      [&](Request& request) {
        SetDevice(options.device, request);
        return ops.Encode(request);
      },
      [&](Session& session, Request& request) {
        return ops.Decode(session, request);
      });
}

std::future<absl::StatusOr<MatmulResult>> Client::Submit(
    Operand a, Operand b, MatmulOptions options) const {
  Promise promise;
  auto future = promise.get_future();
  SubmitMatmul<Promise>(*fleet_, std::move(a), std::move(b), std::move(options),
                        std::move(promise));
  return future;
}

void Client::Submit(Operand a, Operand b, MatmulOptions options,
                    Callback done) const {
  SubmitMatmul<Callback>(*fleet_, std::move(a), std::move(b),
                         std::move(options), std::move(done));
}

absl::StatusOr<RemoteTensor> Client::Put(const Operand& source,
                                         const PutOptions& options) const {
  const Deadline deadline = After(options.timeout);
  Needs needs = Needs::Of(source, options.beside);
  needs.stores = true;
  StoredList copies;
  if (!options.name.empty() && fleet_->only() == nullptr) {
    auto found = FindCopies(*fleet_, options.name, deadline);
    if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
    if (found.ok()) {
      copies = *std::move(found);
      needs.tensors.push_back(copies[0].get());
    }
  }
  REMUL_ASSIGN_OR_RETURN(
      RemoteTensor tensor,
      fleet_->Call(
          deadline, [&] { return needs; },
          [&](Request& request) {
            SetDevice(options.device, request);
            return AddStore(source, options, request);
          },
          [](Session& session,
             Request& request) -> absl::StatusOr<RemoteTensor> {
            return TakeStored(session, request, 0);
          }));
  // If one of these stays, Get says so.
  for (size_t i = 1; i < copies.size(); ++i) {
    DeleteName(copies[i]->session(), options.name,
               copies[i]->version().generation, deadline)
        .IgnoreError();
  }
  return tensor;
}

absl::StatusOr<RemoteTensor> Client::Get(const std::string& name,
                                         absl::Duration timeout) const {
  REMUL_ASSIGN_OR_RETURN(std::shared_ptr<Stored> stored,
                         FindName(*fleet_, name, After(timeout)));
  return StoredView::Wrap(std::move(stored));
}

absl::StatusOr<std::vector<RemoteTensor>> Client::List(
    const std::string& prefix, absl::Duration timeout) const {
  REMUL_ASSIGN_OR_RETURN(StoredList found,
                         ListNames(*fleet_, prefix, After(timeout)));
  std::vector<RemoteTensor> tensors;
  tensors.reserve(found.size());
  for (std::shared_ptr<Stored>& stored : found)
    tensors.push_back(StoredView::Wrap(std::move(stored)));
  return tensors;
}

absl::Status Client::Delete(const std::string& name,
                            absl::Duration timeout) const {
  return DeleteName(*fleet_, name, After(timeout));
}

absl::StatusOr<RemoteTensor> Client::Append(const std::string& name,
                                            const Operand& rows,
                                            absl::Duration timeout) const {
  REMUL_RETURN_IF_ERROR(CheckText("name", name));
  const Deadline deadline = After(timeout);
  Needs needs = Needs::Of(rows);
  std::shared_ptr<Stored> holder;
  if (fleet_->only() == nullptr) {
    REMUL_ASSIGN_OR_RETURN(holder, FindName(*fleet_, name, deadline));
    needs.tensors.push_back(holder.get());
  }
  return fleet_->Call(
      deadline, [&] { return needs; },
      [&](Request& request) -> absl::Status {
        REMUL_ASSIGN_OR_RETURN(const Request::Source source,
                               request.Resolve("rows", rows));
        v1::AppendRowsRequest& append =
            *request.message().mutable_append_rows();
        append.mutable_tensor()->set_name(name);
        request.AddInput(source, *append.mutable_rows());
        return absl::OkStatus();
      },
      [](Session& session, Request& request) -> absl::StatusOr<RemoteTensor> {
        REMUL_ASSIGN_OR_RETURN(
            std::shared_ptr<Stored> stored,
            Stored::Create(session, request.response().append_rows().tensor()));
        return StoredView::Wrap(std::move(stored));
      });
}

absl::StatusOr<Array> Client::Empty(DType dtype, Dims shape,
                                    absl::Duration timeout) const {
  const Geometry geometry(dtype, shape);
  // Create also says what is wrong with a bad shape, which has no elements.
  if (geometry.elements() == 0) return Array::Create(dtype, std::move(shape));
  return fleet_->Home().Empty(geometry, After(timeout));
}

absl::StatusOr<ServerInfo> Client::Info(absl::Duration timeout) const {
  return fleet_->Call(
      After(timeout), [] { return Needs{.stores = true}; },
      [](Request& request) {
        request.message().mutable_get_server_info();
        return absl::OkStatus();
      },
      [](Session&, Request& request) -> absl::StatusOr<ServerInfo> {
        return ToServerInfo(request.response().get_server_info());
      });
}

}  // namespace remul
