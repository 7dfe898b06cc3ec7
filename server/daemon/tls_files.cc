#include "server/daemon/tls_files.h"

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/daemon/read_file.h"

namespace remul::server {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// Reads a file into `text`, and gives the first thing of its kind in it.
template <typename T>
absl::StatusOr<Owned<T>> ReadPem(const char* flag, const std::string& path,
                                 const char* kind,
                                 T* (*parse)(BIO*, T**, pem_password_cb*,
                                             void*),
                                 void (*free)(T*), std::string& text) {
  REMUL_ASSIGN_OR_RETURN(text, ReadTextFile(flag, path));
  const Owned<BIO> input(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree);
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  Owned<T> parsed(parse(input.get(), nullptr, no_passphrase, nullptr), free);
  if (parsed != nullptr) return parsed;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s %s does not hold %s in PEM form", flag, path, kind));
}

}  // namespace

absl::StatusOr<std::optional<Tls>> ReadTls(const TlsFiles& files) {
  if (files.certificate.empty() && files.key.empty() && files.client_ca.empty())
    return std::nullopt;
  if (files.certificate.empty() || files.key.empty())
    return absl::InvalidArgumentError(
        "TLS needs both --tls-cert and --tls-key");
  Tls tls;
  REMUL_ASSIGN_OR_RETURN(
      const auto certificate,
      ReadPem("--tls-cert", files.certificate, "a certificate",
              PEM_read_bio_X509, X509_free, tls.certificate_chain));
  REMUL_ASSIGN_OR_RETURN(
      const auto key,
      ReadPem("--tls-key", files.key, "a key without a passphrase",
              PEM_read_bio_PrivateKey, EVP_PKEY_free, tls.key));
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--tls-key %s is not the key of the first certificate in %s", files.key,
        files.certificate));
  }
  if (!files.client_ca.empty()) {
    REMUL_RETURN_IF_ERROR(ReadPem("--tls-client-ca", files.client_ca,
                                  "a certificate", PEM_read_bio_X509, X509_free,
                                  tls.client_authorities)
                              .status());
  }
  return tls;
}

}  // namespace remul::server
