// Only gRPC's C interface can change a server's certificate on demand.

#include "server/transport/grpc/tls_credentials.h"

#include <string>

#include "grpc/grpc.h"
#include "grpcpp/grpcpp.h"

namespace remul::server {
namespace {

// Takes over credentials of the C interface.
class Adopted final : public grpc::ServerCredentials {
 public:
#if GRPC_CPP_VERSION_MINOR >= 63
  explicit Adopted(grpc_server_credentials* credentials)
      : ServerCredentials(credentials) {}
#else
  explicit Adopted(grpc_server_credentials* credentials)
      : credentials_(credentials, grpc_server_credentials_release) {}

  // The service reads tokens itself, so nothing sets one.
  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/)
      override {}

 private:
  int AddPortToServer(const std::string& address,
                      grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(),
                                      credentials_.get());
  }

  std::unique_ptr<grpc_server_credentials, void (*)(grpc_server_credentials*)>
      credentials_;
#endif
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> TlsCredentials::ForServer() {
  return std::make_shared<Adopted>(
      grpc_ssl_server_credentials_create_with_options(
          grpc_ssl_server_credentials_create_options_using_config_fetcher(
              wants_certificates_
                  ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                  : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
              Fetch, this)));
}

void TlsCredentials::Replace(const Tls& tls) {
  absl::MutexLock lock(&mutex_);
  unfetched_ = tls;
}

grpc_ssl_certificate_config_reload_status TlsCredentials::Fetch(
    void* credentials, grpc_ssl_server_certificate_config** config) {
  auto& self = *static_cast<TlsCredentials*>(credentials);
  absl::MutexLock lock(&self.mutex_);
  if (!self.unfetched_) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
  const Tls& tls = *self.unfetched_;
  const grpc_ssl_pem_key_cert_pair identity{tls.key.c_str(),
                                            tls.certificate_chain.c_str()};
  // gRPC aborts without authorities, even if it asks for no certificate.
  const std::string& authorities =
      self.wants_certificates_ ? tls.client_authorities : tls.certificate_chain;
  *config = grpc_ssl_server_certificate_config_create(authorities.c_str(),
                                                      &identity, 1);
  self.unfetched_.reset();
  return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
}

}  // namespace remul::server
