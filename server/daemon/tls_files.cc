#include "server/daemon/tls_files.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <array>
#include <ctime>
#include <memory>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/daemon/read_file.h"

namespace remul::server {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;
using Certificates = std::vector<Owned<X509>>;

// Reads a file into `text`, and gives the one or more things of a kind in it.
template <typename T>
absl::StatusOr<std::vector<Owned<T>>> ReadPem(
    const char* flag, const std::string& path, const char* kind,
    T* (*parse)(BIO*, T**, pem_password_cb*, void*), void (*free)(T*),
    std::string& text) {
  REMUL_ASSIGN_OR_RETURN(text, ReadTextFile(flag, path));
  const Owned<BIO> input(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree);
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  std::vector<Owned<T>> all;
  while (T* parsed = parse(input.get(), nullptr, no_passphrase, nullptr))
    all.emplace_back(parsed, free);
  ERR_clear_error();
  if (!all.empty()) return all;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s %s does not hold %s in PEM form", flag, path, kind));
}

absl::Time TimeOf(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return absl::FromTM(parts, absl::UTCTimeZone());
}

// Why a certificate is not valid now, or empty.
std::string FaultOfDates(const X509* certificate) {
  const absl::Time now = absl::Now();
  const absl::Time start = TimeOf(X509_get0_notBefore(certificate));
  const absl::Time end = TimeOf(X509_get0_notAfter(certificate));
  if (now >= start && now <= end) return "";
  return absl::StrFormat("%s %s, and this host's clock says %s",
                         now < start ? "is not valid until" : "expired at",
                         FormatUtc(now < start ? start : end), FormatUtc(now));
}

// A client may find another way to its roots, so these stop no start.
void WarnOfDates(const char* flag, const std::string& path,
                 const Certificates& certificates, size_t first,
                 std::vector<std::string>& warnings) {
  for (size_t i = first; i < certificates.size(); ++i) {
    const std::string fault = FaultOfDates(certificates[i].get());
    if (fault.empty()) continue;
    warnings.push_back(absl::StrFormat(
        "%s %s: certificate %d %s; connections that rely on it will fail", flag,
        path, i + 1, fault));
  }
}

// The kind of a key that grpcio offers no signature for, or empty.
std::string UnsupportedKind(const EVP_PKEY* key) {
  if (EVP_PKEY_is_a(key, "RSA") == 1) return "";
  std::array<char, 64> group{};
  if (EVP_PKEY_get_group_name(key, group.data(), group.size(), nullptr) != 1)
    return EVP_PKEY_get0_type_name(key);
  const char* nist = EC_curve_nid2nist(OBJ_sn2nid(group.data()));
  const std::string curve = nist != nullptr ? nist : group.data();
  return curve == "P-256" || curve == "P-384" ? "" : curve;
}

// OpenSSL refuses keys and signatures that are too weak for the system's
// policy.
absl::Status CheckStrength(const std::string& path, const Certificates& chain) {
  const Owned<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  bool strong = SSL_CTX_use_certificate(context.get(), chain[0].get()) == 1;
  for (size_t i = 1; strong && i < chain.size(); ++i)
    strong = SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
  if (strong) return absl::OkStatus();
  const char* reason = ERR_reason_error_string(ERR_get_error());
  return absl::InvalidArgumentError(
      absl::StrFormat("--tls-cert %s is refused by OpenSSL: %s", path,
                      reason != nullptr ? reason : "no reason is given"));
}

}  // namespace

std::string FormatUtc(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time, absl::UTCTimeZone());
}

absl::StatusOr<CheckedTls> ReadTls(const TlsFiles& files) {
  CheckedTls checked;
  if (files.certificate.empty() && files.key.empty() && files.client_ca.empty())
    return checked;
  if (files.certificate.empty() || files.key.empty())
    return absl::InvalidArgumentError(
        "TLS needs both --tls-cert and --tls-key");
  Tls& tls = checked.tls.emplace();
  REMUL_ASSIGN_OR_RETURN(
      const Certificates chain,
      ReadPem("--tls-cert", files.certificate, "a certificate",
              PEM_read_bio_X509, X509_free, tls.certificate_chain));
  REMUL_ASSIGN_OR_RETURN(
      const auto keys,
      ReadPem("--tls-key", files.key, "a key without a passphrase",
              PEM_read_bio_PrivateKey, EVP_PKEY_free, tls.key));
  if (X509_check_private_key(chain[0].get(), keys[0].get()) != 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--tls-key %s is not the key of the first certificate in %s", files.key,
        files.certificate));
  }
  REMUL_RETURN_IF_ERROR(CheckStrength(files.certificate, chain));
  if (const std::string fault = FaultOfDates(chain[0].get()); !fault.empty()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--tls-cert %s %s; no client would accept it",
                        files.certificate, fault));
  }
  checked.expiry = TimeOf(X509_get0_notAfter(chain[0].get()));
  WarnOfDates("--tls-cert", files.certificate, chain, 1, checked.warnings);
  if (const std::string kind = UnsupportedKind(keys[0].get()); !kind.empty()) {
    checked.warnings.push_back(absl::StrFormat(
        "--tls-key %s is of type %s, with which the Python client (grpcio) "
        "cannot connect; use RSA, P-256 or P-384",
        files.key, kind));
  }
  if (files.client_ca.empty()) return checked;
  REMUL_ASSIGN_OR_RETURN(
      const Certificates authorities,
      ReadPem("--tls-client-ca", files.client_ca, "a certificate",
              PEM_read_bio_X509, X509_free, tls.client_authorities));
  WarnOfDates("--tls-client-ca", files.client_ca, authorities, 0,
              checked.warnings);
  return checked;
}

}  // namespace remul::server
