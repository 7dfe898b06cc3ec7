#include "remul/client.h"

#include <cstdlib>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cpp/chain_ops.h"
#include "client/cpp/ops.h"
#include "client/cpp/products.h"
#include "client/cpp/session.h"
#include "common/status_macros.h"
#include "common/wire.h"

namespace remul {
namespace {

using internal::After;
using internal::CheckText;
using internal::Request;
using internal::Session;
using internal::Stored;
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
  SubmittedMatmul(Session& session, Operand&& a, Operand&& b,
                  MatmulOptions&& options, Receiver&& receiver)
      : session_(session),
        a_(std::move(a)),
        b_(std::move(b)),
        options_(std::move(options)),
        receiver_(std::move(receiver)) {}

  absl::Status Encode(Request& request) override {
    return EncodeMatmul(a_, b_, options_, request);
  }
  absl::Status Decode(Request& request) override {
    return DecodeMatmul(a_, b_, options_, session_, request, result_.emplace());
  }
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

  Session& session_;
  const Operand a_;
  const Operand b_;
  const MatmulOptions options_;
  Receiver receiver_;
  std::optional<MatmulResult> result_;
};

absl::StatusOr<RemoteTensor> Follow(Session& session,
                                    const v1::TensorInfo& info) {
  REMUL_ASSIGN_OR_RETURN(std::shared_ptr<Stored> stored,
                         Stored::Create(session, info));
  return StoredView::Wrap(std::move(stored));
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
                             limits.max_queued_bytes(), limits.max_top_k()},
                  .features = {from.features().begin(), from.features().end()},
                  .pinned_bytes = from.pinned_bytes(),
                  .queued_bytes = from.queued_bytes()};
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
  if (options.connections < 1 || options.connections > 64) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "connections is %d; it must be from 1 to 64", options.connections));
  }
  if (options.staging_bytes < 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "staging_bytes is %d; it must be zero or more", options.staging_bytes));
  }
  if (address.empty()) {
    const char* usual = std::getenv("REMUL_ADDRESS");
    address = usual != nullptr && *usual != '\0' ? usual : "localhost:7365";
  }
  REMUL_ASSIGN_OR_RETURN(std::shared_ptr<Session> session,
                         Session::Open(std::move(address), std::move(options)));
  return Client(std::move(session));
}

Client::Client(std::shared_ptr<Session> session)
    : session_(std::move(session)) {}

Client& Client::operator=(Client&& other) noexcept {
  const Client old(std::exchange(session_, std::move(other.session_)));
  return *this;
}

Client::~Client() {
  if (session_ != nullptr) session_->Close();
}

Transport Client::transport() const { return session_->transport(); }

absl::StatusOr<MatmulResult> Client::Matmul(
    const Operand& a, const Operand& b, const MatmulOptions& options) const {
  return session_->Call(
      After(options.timeout),
      [&](Request& request) { return EncodeMatmul(a, b, options, request); },
      [&](Request& request) -> absl::StatusOr<MatmulResult> {
        MatmulResult result;
        REMUL_RETURN_IF_ERROR(
            DecodeMatmul(a, b, options, *session_, request, result));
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
      [&](Request& request) -> absl::StatusOr<std::vector<MatmulResult>> {
    const CallReport report = ReportOf(request);
    std::vector<MatmulResult> results;
    results.reserve(products.size());
    int index = 0;
    for (const auto& [a, b, own] : products) {
      REMUL_RETURN_IF_ERROR(TakeProduct(a, b, own, *session_, request, index,
                                        results.emplace_back()));
      results.back().report = report;
    }
    return results;
  };
  return session_->Call(After(options.timeout), encode, decode);
}

absl::StatusOr<BackwardResult> Client::MatmulBackward(
    const Operand& a, const Operand& b, const Operand& grad,
    const BackwardOptions& options) const {
  return session_->Call(
      After(options.timeout),
      [&](Request& request) {
        SetDevice(options.device, request);
        return AddBackward(a, b, grad, options, request);
      },
      [&](Request& request) -> absl::StatusOr<BackwardResult> {
        BackwardResult result{.report = ReportOf(request)};
        for (int i = 0; i <= request.last_output(); ++i) {
          REMUL_RETURN_IF_ERROR(TakeOutput(
              *session_, request, i,
              request.outputs()[i].number == 0 ? result.da : result.db));
        }
        return result;
      });
}

absl::StatusOr<TopKResult> Client::TopK(const Operand& source, int k,
                                        const TopKOptions& options) const {
  return session_->Call(
      After(options.timeout),
      [&](Request& request) {
        SetDevice(options.device, request);
        return AddTopK(source, k, options, request);
      },
      [&](Request& request) -> absl::StatusOr<TopKResult> {
        TopKResult result{.report = ReportOf(request)};
        REMUL_RETURN_IF_ERROR(TakeOutput(*session_, request, 0, result.values));
        REMUL_RETURN_IF_ERROR(
            TakeOutput(*session_, request, 1, result.indices));
        return result;
      });
}

absl::StatusOr<ChainResult> Client::Run(const Chain& chain,
                                        const CallOptions& options) const {
  const internal::ChainOps& ops = internal::ChainOps::Of(chain);
  if (ops.empty()) return ChainResult();
  return session_->Call(
      After(options.timeout),
      [&](Request& request) {
        SetDevice(options.device, request);
        return ops.Encode(request);
      },
      [&](Request& request) { return ops.Decode(*session_, request); });
}

std::future<absl::StatusOr<MatmulResult>> Client::Submit(
    Operand a, Operand b, MatmulOptions options) const {
  const internal::Deadline deadline = After(options.timeout);
  Promise promise;
  auto future = promise.get_future();
  session_->Submit<SubmittedMatmul<Promise>>(deadline, *session_, std::move(a),
                                             std::move(b), std::move(options),
                                             std::move(promise));
  return future;
}

void Client::Submit(Operand a, Operand b, MatmulOptions options,
                    Callback done) const {
  const internal::Deadline deadline = After(options.timeout);
  session_->Submit<SubmittedMatmul<Callback>>(deadline, *session_, std::move(a),
                                              std::move(b), std::move(options),
                                              std::move(done));
}

absl::StatusOr<RemoteTensor> Client::Put(const Operand& source,
                                         const PutOptions& options) const {
  return session_->Call(
      After(options.timeout),
      [&](Request& request) {
        SetDevice(options.device, request);
        return AddStore(source, options, request);
      },
      [&](Request& request) { return TakeStored(*session_, request, 0); });
}

absl::StatusOr<RemoteTensor> Client::Get(const std::string& name,
                                         absl::Duration timeout) const {
  REMUL_ASSIGN_OR_RETURN(
      std::shared_ptr<Stored> stored,
      Stored::Find(*session_, name, /*hold=*/false, After(timeout)));
  return StoredView::Wrap(std::move(stored));
}

absl::StatusOr<std::vector<RemoteTensor>> Client::List(
    const std::string& prefix, absl::Duration timeout) const {
  REMUL_RETURN_IF_ERROR(CheckText("prefix", prefix));
  const internal::Deadline deadline = After(timeout);
  std::vector<RemoteTensor> tensors;
  std::string token;
  const auto encode = [&](Request& request) {
    v1::ListTensorsRequest& list = *request.message().mutable_list_tensors();
    list.set_prefix(prefix);
    list.set_page_token(token);
    return absl::OkStatus();
  };
  const auto decode = [&](Request& request) -> absl::Status {
    const v1::ListTensorsResponse& page = request.response().list_tensors();
    token = page.next_page_token();
    for (const v1::TensorInfo& info : page.tensors()) {
      REMUL_ASSIGN_OR_RETURN(RemoteTensor tensor, Follow(*session_, info));
      tensors.push_back(std::move(tensor));
    }
    return absl::OkStatus();
  };
  do {
    REMUL_RETURN_IF_ERROR(session_->Call(deadline, encode, decode));
  } while (!token.empty());
  return tensors;
}

absl::Status Client::Delete(const std::string& name,
                            absl::Duration timeout) const {
  REMUL_RETURN_IF_ERROR(CheckText("name", name));
  return session_->Call(
      After(timeout),
      [&](Request& request) {
        request.message().mutable_delete_tensor()->mutable_tensor()->set_name(
            name);
        return absl::OkStatus();
      },
      [](Request&) { return absl::OkStatus(); });
}

absl::StatusOr<RemoteTensor> Client::Append(const std::string& name,
                                            const Operand& rows,
                                            absl::Duration timeout) const {
  REMUL_RETURN_IF_ERROR(CheckText("name", name));
  return session_->Call(
      After(timeout),
      [&](Request& request) -> absl::Status {
        REMUL_ASSIGN_OR_RETURN(const Request::Source source,
                               request.Resolve("rows", rows));
        v1::AppendRowsRequest& append =
            *request.message().mutable_append_rows();
        append.mutable_tensor()->set_name(name);
        request.AddInput(source, *append.mutable_rows());
        return absl::OkStatus();
      },
      [&](Request& request) {
        return Follow(*session_, request.response().append_rows().tensor());
      });
}

absl::StatusOr<Array> Client::Empty(DType dtype, Dims shape,
                                    absl::Duration timeout) const {
  const Geometry geometry(dtype, shape);
  // Create also says what is wrong with a bad shape, which has no elements.
  if (geometry.elements() == 0) return Array::Create(dtype, std::move(shape));
  return session_->Empty(geometry, After(timeout));
}

absl::StatusOr<ServerInfo> Client::Info(absl::Duration timeout) const {
  return session_->Call(
      After(timeout),
      [](Request& request) {
        request.message().mutable_get_server_info();
        return absl::OkStatus();
      },
      [](Request& request) -> absl::StatusOr<ServerInfo> {
        return ToServerInfo(request.response().get_server_info());
      });
}

}  // namespace remul
