#include "io/tls/authority.h"

#include <fmt/format.h>
#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>

#include "absl/strings/ascii.h"
#include "io/posix/socket.h"
#include "io/tls/openssl.h"

namespace paceline {
namespace {

using Key = std::shared_ptr<EVP_PKEY>;
using Certificate = std::shared_ptr<X509>;

void Require(bool succeeded) {
  if (!succeeded) throw std::runtime_error("cannot make a certificate: " + TakeOpenSslError());
}

// On P-256, since browsers take no Ed25519.
Key DeriveKey(std::string secret, std::string purpose) {
  // An ECPrivateKey of RFC 5915 in DER, without the public key, which OpenSSL then computes.
  constexpr size_t kScalarOffset = 7;
  constexpr size_t kScalarBytes = 32;
  std::array<unsigned char, 51> der = {0x30, 0x31, 0x02, 0x01, 0x01, 0x04, 0x20};
  constexpr std::array<unsigned char, 12> kCurve = {0xa0, 0x0a, 0x06, 0x08, 0x2a, 0x86,
                                                    0x48, 0xce, 0x3d, 0x03, 0x01, 0x07};
  std::ranges::copy(kCurve, der.begin() + kScalarOffset + kScalarBytes);

  std::string digest = "SHA256";
  const std::array parameters = {
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, digest.data(), 0),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, secret.data(), secret.size()),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, purpose.data(), purpose.size()),
      OSSL_PARAM_construct_end()};
  const Owned<EVP_KDF, EVP_KDF_free> hkdf(EVP_KDF_fetch(nullptr, "HKDF", nullptr));
  const Owned<EVP_KDF_CTX, EVP_KDF_CTX_free> context(EVP_KDF_CTX_new(hkdf.get()));
  Require(context &&
          EVP_KDF_derive(context.get(), &der[kScalarOffset], kScalarBytes, parameters.data()) == 1);
  der[kScalarOffset] &= 0x7f;  // Keeps it below the order of the curve.

  const unsigned char* cursor = der.data();
  Key key(d2i_PrivateKey(EVP_PKEY_EC, nullptr, &cursor, der.size()), EVP_PKEY_free);
  Require(key != nullptr);
  return key;
}

struct Extension {
  int id;
  std::string value;
};

// With no `issuer`, it is its own.
Certificate Sign(const std::string& subject, const Key& subject_key, X509* issuer,
                 const Key& issuer_key, std::vector<Extension> extensions) {
  Certificate made(X509_new(), X509_free);
  X509* certificate = made.get();
  if (issuer == nullptr) issuer = certificate;
  Require(certificate != nullptr && X509_set_version(certificate, X509_VERSION_3) == 1 &&
          ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), RandomId()) == 1 &&
          ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "20000101000000Z") == 1 &&
          ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
          X509_NAME_add_entry_by_NID(
              X509_get_subject_name(certificate), NID_commonName, MBSTRING_UTF8,
              reinterpret_cast<const unsigned char*>(subject.c_str()), -1, -1, 0) == 1 &&
          X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) == 1 &&
          X509_set_pubkey(certificate, subject_key.get()) == 1);

  extensions.push_back({NID_subject_key_identifier, "hash"});
  extensions.push_back({NID_authority_key_identifier, "keyid:always"});
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_nconf_nid(nullptr, &context, id, value.c_str()));
    Require(extension && X509_add_ext(certificate, extension.get(), -1) == 1);
  }
  Require(X509_sign(certificate, issuer_key.get(), EVP_sha256()) > 0);
  return made;
}

std::vector<Extension> OfAnAuthority() {
  return {{NID_basic_constraints, "critical,CA:TRUE"}, {NID_key_usage, "critical,keyCertSign"}};
}

template <typename Write>
std::string Pem(Write write) {
  const Owned<BIO, BIO_free_all> text(BIO_new(BIO_s_mem()));
  Require(text && write(text.get()) == 1);
  char* data = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(text.get(), &data));
  return {data, size};
}

std::string ToPem(const Certificate& certificate) {
  return Pem([&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); });
}

// Leaves out what no client could ask for, such as a machine's name with a space in it.
std::string AlternativeNames(std::span<const std::string> names) {
  const auto is_of_a_host = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '.'; };
  std::vector<std::string> entries;
  for (const std::string& name : names) {
    if (IsIpAddress(name)) {
      entries.push_back("IP:" + name);
    } else if (!name.empty() && std::ranges::all_of(name, is_of_a_host)) {
      entries.push_back("DNS:" + name);
    }
  }
  return fmt::format("{}", fmt::join(entries, ","));
}

}  // namespace

Authority::Authority(const Token& secret, std::string_view purpose)
    : name_(fmt::format("Paceline {} authority", purpose)) {
  key_ = DeriveKey(secret.text(), name_);
  certificate_ = Sign(name_, key_, nullptr, key_, OfAnAuthority());
}

std::string Authority::certificate() const { return ToPem(certificate_); }

TlsKeys Authority::Issue(std::vector<std::string> names) const {
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  Require(key != nullptr);
  names.insert(names.end(), {"localhost", "127.0.0.1", "::1"});
  const Certificate issued = Sign(names[0], key, certificate_.get(), key_,
                                  {{NID_basic_constraints, "critical,CA:FALSE"},
                                   {NID_key_usage, "critical,digitalSignature"},
                                   {NID_ext_key_usage, "serverAuth"},
                                   {NID_subject_alt_name, AlternativeNames(names)}});
  return {.certificate = ToPem(issued),
          .key = Pem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          }),
          .authority = certificate(),
          .server_name = names[0]};
}

std::string Authority::Endorse(const Authority& other) const {
  return ToPem(Sign(other.name_, other.key_, certificate_.get(), key_, OfAnAuthority()));
}

}  // namespace paceline
