#include "remul/client.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cpp/ops.h"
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

absl::Status EncodeMatmul(const Operand& a, const Operand& b,
                          const MatmulOptions& options, Request& request) {
  SetDevice(options.device, request);
  return AddMatmul(a, b, options, request);
}

absl::StatusOr<MatmulResult> DecodeMatmul(Session& session, Request& request) {
  absl::StatusOr<MatmulResult> result =
      TakeProduct(session, request, request.outputs()[0]);
  if (result.ok()) result->report = ReportOf(request);
  return result;
}

class SubmittedMatmul final : public internal::AsyncCall {
 public:
  SubmittedMatmul(Session& session, Operand&& a, Operand&& b,
                  MatmulOptions&& options, Client::Callback&& done)
      : session_(session),
        product_{std::move(a), std::move(b), std::move(options)},
        done_(std::move(done)) {}

  absl::Status Encode(Request& request) override {
    return EncodeMatmul(product_.a, product_.b, product_.options, request);
  }
  absl::Status Decode(Request& request) override {
    return result_.emplace(DecodeMatmul(session_, request)).status();
  }
  void Finish(absl::Status status) override {
    done_(status.ok() ? *std::move(result_) : std::move(status));
  }

 private:
  Session& session_;
  const Product product_;
  const Client::Callback done_;
  std::optional<absl::StatusOr<MatmulResult>> result_;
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
                             limits.max_queued_bytes()},
                  .features = {from.features().begin(), from.features().end()},
                  .pinned_bytes = from.pinned_bytes(),
                  .queued_bytes = from.queued_bytes()};
  for (const v1::DeviceInfo& device : from.devices()) {
    info.devices.push_back({device.kind(), device.name(), device.library(),
                            device.memory_bytes(), device.used_bytes()});
    for (const v1::GemmTypes& types : device.gemm_types()) {
      const auto a = FromWire(types.a(), "a");
      const auto b = FromWire(types.b(), "b");
      const auto d = FromWire(types.d(), "d");
      if (a.ok() && b.ok() && d.ok())
        info.devices.back().gemm_types.push_back({*a, *b, *d});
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
      [&](Request& request) { return DecodeMatmul(*session_, request); });
}

absl::StatusOr<std::vector<MatmulResult>> Client::MatmulMany(
    std::span<const Product> products, const CallOptions& options) const {
  if (products.empty()) return std::vector<MatmulResult>();
  const auto encode = [&](Request& request) {
    SetDevice(options.device, request);
    for (size_t i = 0; i < products.size(); ++i) {
      const auto& [a, b, own] = products[i];
      const absl::Status status =
          own.device || own.timeout != kNoTimeout
              ? absl::InvalidArgumentError(
                    "device and timeout hold for the whole request; give them "
                    "to MatmulMany")
              : AddMatmul(a, b, own, request);
      if (!status.ok()) {
        return absl::Status(
            status.code(),
            absl::StrCat("products[", i, "]: ", status.message()));
      }
    }
    return absl::OkStatus();
  };
  const auto decode =
      [&](Request& request) -> absl::StatusOr<std::vector<MatmulResult>> {
    const CallReport report = ReportOf(request);
    std::vector<MatmulResult> results;
    results.reserve(products.size());
    for (Request::Output& output : request.outputs()) {
      REMUL_ASSIGN_OR_RETURN(results.emplace_back(),
                             TakeProduct(*session_, request, output));
      results.back().report = report;
    }
    return results;
  };
  return session_->Call(After(options.timeout), encode, decode);
}

std::future<absl::StatusOr<MatmulResult>> Client::Submit(
    Operand a, Operand b, MatmulOptions options) const {
  auto promise = std::make_shared<std::promise<absl::StatusOr<MatmulResult>>>();
  auto future = promise->get_future();
  Submit(std::move(a), std::move(b), std::move(options),
         [promise = std::move(promise)](absl::StatusOr<MatmulResult> result) {
           promise->set_value(std::move(result));
         });
  return future;
}

void Client::Submit(Operand a, Operand b, MatmulOptions options,
                    Callback done) const {
  const internal::Deadline deadline = After(options.timeout);
  session_->Submit(deadline, std::make_unique<SubmittedMatmul>(
                                 *session_, std::move(a), std::move(b),
                                 std::move(options), std::move(done)));
}

absl::StatusOr<RemoteTensor> Client::Put(const Operand& source,
                                         const PutOptions& options) const {
  return session_->Call(
      After(options.timeout),
      [&](Request& request) {
        SetDevice(options.device, request);
        return AddStore(source, options, request);
      },
      [&](Request& request) {
        return TakeStored(*session_, request, request.outputs()[0]);
      });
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
