#include "client/cpp/base/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Context = std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)>;

// OpenSSL's first complaint on this thread. The others are dropped.
std::string TakeError() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason is given";
}

absl::StatusOr<std::string> ReadPem(const char* what, const std::string& path) {
  constexpr size_t kMostBytes = 16 << 20;
  std::string text;
  if (path.empty()) return text;
  std::ifstream file(path, std::ios::binary);
  for (char piece[4096]; file && text.size() <= kMostBytes;)
    text.append(piece, file.read(piece, sizeof(piece)).gcount());
  if (file.eof()) return text;
  return absl::InvalidArgumentError(
      absl::StrCat("the TLS ", what, " file ", path, ": ",
                   file ? "it is over 16 MiB" : std::strerror(errno)));
}

absl::StatusOr<Context> MakeContext(const TlsOptions& options) {
  const auto refuse = [](const char* what, const std::string& path,
                         const char* wanted) {
    return absl::InvalidArgumentError(absl::StrCat("the TLS ", what, " file ",
                                                   path, " must hold ", wanted,
                                                   ", as PEM: ", TakeError()));
  };
  // A static client may still need OpenSSL after the handlers of exit have run.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  ERR_clear_error();
  Context context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX* const raw = context.get();
  if (raw == nullptr) return absl::InternalError(TakeError());
  // Else OpenSSL would ask at the terminal.
  SSL_CTX_set_default_passwd_cb(raw, [](char*, int, int, void*) { return 0; });
  if (options.ca.empty()) {
    SSL_CTX_set_default_verify_paths(raw);
  } else if (SSL_CTX_load_verify_locations(raw, options.ca.c_str(), nullptr) !=
             1) {
    return refuse("ca", options.ca, "certificates");
  }
  if (options.cert.empty()) return context;
  if (SSL_CTX_use_certificate_chain_file(raw, options.cert.c_str()) != 1)
    return refuse("cert", options.cert, "a certificate");
  if (SSL_CTX_use_PrivateKey_file(raw, options.key.c_str(), SSL_FILETYPE_PEM) !=
          1 ||
      SSL_CTX_check_private_key(raw) != 1) {
    return refuse("key", options.key,
                  "the certificate's key without a passphrase");
  }
  return context;
}

bool Await(int socket, int16_t events, Deadline deadline) {
  for (pollfd ready{socket, events};;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(
        deadline - SteadyClock::now());
    if (left.count() <= 0) return false;
    if (poll(&ready, 1, static_cast<int>(left.count())) >= 0 || errno != EINTR)
      return ready.revents != 0;
  }
}

// What a handshake has shown.
struct Findings {
  // The first byte from the server, or -1.
  int first_byte = -1;
  bool wants_certificate = false;
  // The server has gone on to HTTP/2.
  bool accepted = false;
  std::string error;
};

// The bytes pass through memory, since OpenSSL's own writes can raise SIGPIPE.
Findings Shake(SSL& ssl, int socket, Deadline deadline) {
  Findings findings;
  BIO* const in = BIO_new(BIO_s_mem());
  BIO* const out = BIO_new(BIO_s_mem());
  SSL_set_bio(&ssl, in, out);
  SSL_set_cert_cb(
      &ssl,
      [](SSL*, void* wanted) {
        *static_cast<bool*>(wanted) = true;
        return 1;
      },
      &findings.wants_certificate);
  SSL_set_connect_state(&ssl);
  for (char bytes[16384];;) {
    const int result = SSL_read(&ssl, bytes, 1);
    findings.accepted = result > 0;
    if (findings.accepted) break;
    if (SSL_get_error(&ssl, result) != SSL_ERROR_WANT_READ) {
      findings.error = TakeError();
      break;
    }
    while (BIO_ctrl_pending(out) > 0)
      send(socket, bytes, BIO_read(out, bytes, sizeof(bytes)), MSG_NOSIGNAL);
    if (!Await(socket, POLLIN, deadline)) break;
    const ssize_t size = recv(socket, bytes, sizeof(bytes), 0);
    if (size <= 0) break;
    if (findings.first_byte < 0)
      findings.first_byte = static_cast<uint8_t>(bytes[0]);
    BIO_write(in, bytes, static_cast<int>(size));
  }
  return findings;
}

}  // namespace

absl::StatusOr<Tls> ReadTls(const TlsOptions& options) {
  if (options.cert.empty() != options.key.empty()) {
    return absl::InvalidArgumentError(
        "a TLS cert and its key go together, but only one is given");
  }
  Tls tls{options};
  REMUL_ASSIGN_OR_RETURN(tls.ca, ReadPem("ca", options.ca));
  REMUL_ASSIGN_OR_RETURN(tls.cert, ReadPem("cert", options.cert));
  REMUL_ASSIGN_OR_RETURN(tls.key, ReadPem("key", options.key));
  REMUL_RETURN_IF_ERROR(MakeContext(options).status());
  return tls;
}

std::string ExplainHandshake(const Endpoint& endpoint,
                             const std::optional<Tls>& tls, Deadline deadline) {
  const Bio socket(BIO_new_connect(endpoint.target.c_str()), BIO_free);
  if (socket == nullptr) return "";
  const auto fd = [&] {
    return static_cast<int>(BIO_get_fd(socket.get(), nullptr));
  };
  BIO_set_nbio(socket.get(), 1);
  while (BIO_do_connect(socket.get()) != 1) {
    ERR_clear_error();
    if (!BIO_should_retry(socket.get()) || !Await(fd(), POLLOUT, deadline))
      return "";
  }
  const TlsOptions options = tls ? tls->options : TlsOptions();
  const absl::StatusOr<Context> context = MakeContext(options);
  if (!context.ok()) return "";
  const std::unique_ptr<SSL, decltype(&SSL_free)> ssl(SSL_new(context->get()),
                                                      SSL_free);
  if (ssl == nullptr) return "";
  const std::string name =
      options.server_name.empty() ? endpoint.host() : options.server_name;
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl.get()), name.c_str()) !=
      1) {
    SSL_set1_host(ssl.get(), name.c_str());
    SSL_set_tlsext_host_name(ssl.get(), name.c_str());
  }
  constexpr uint8_t kHttp2[] = {2, 'h', '2'};
  SSL_set_alpn_protos(ssl.get(), kHttp2, sizeof(kHttp2));
  SSL_set_verify(ssl.get(), SSL_VERIFY_PEER, nullptr);
  ERR_clear_error();

  const Findings findings = Shake(*ssl, fd(), deadline);
  const bool speaks_tls = findings.first_byte == SSL3_RT_HANDSHAKE ||
                          findings.first_byte == SSL3_RT_ALERT;
  if (!tls)
    return speaks_tls ? "it wants TLS; give TLS options or $REMUL_TLS_CA" : "";
  if (findings.accepted) return "";
  if (!speaks_tls) {
    return findings.first_byte < 0
               ? "it does not answer the TLS handshake, and may not use TLS"
               : "it does not use TLS, but this client is set to";
  }
  const int64_t verdict = SSL_get_verify_result(ssl.get());
  if (verdict == X509_V_ERR_HOSTNAME_MISMATCH ||
      verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
    return absl::StrCat("its TLS certificate is not for ", name,
                        "; use a name that it is for, or set the server name");
  }
  if (verdict != X509_V_OK) {
    return absl::StrCat("its TLS certificate is not trusted by ",
                        options.ca.empty() ? "the system's roots" : options.ca,
                        ": ", X509_verify_cert_error_string(verdict));
  }
  if (findings.wants_certificate) {
    return options.cert.empty()
               ? "it wants a TLS client certificate, and none is given"
               : "it does not accept the TLS client certificate " +
                     options.cert;
  }
  return findings.error.empty() ? "" : "TLS failed: " + findings.error;
}

}  // namespace remul::internal
