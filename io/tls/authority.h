// A certificate authority whose key follows from a secret. All who know the secret have the same
// authority, so they can certify themselves to each other with nothing else to hand round.
//
// Certificates never expire: the secret is what is replaced, and no clock need be right.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/tls/keys.h"
#include "io/token.h"

namespace paceline {

// What the certificate of each of a job's processes names, wherever it runs.
inline constexpr const char* kJobServerName = "paceline-job";

// Throws std::runtime_error if OpenSSL fails.
class Authority {
 public:
  // One secret gives unrelated authorities for different purposes. Anybody who sees a certificate
  // can test guesses of the secret against it, so that must be random and long.
  Authority(const Token& secret, std::string_view purpose);
  static Authority OfJob(const Token& token) { return {token, "job"}; }

  // PEM. Its signature differs from one derivation to the next, and any of them serves.
  [[nodiscard]] std::string certificate() const;
  // A new key, certified for these host names and IP addresses and for loopback. The first name is
  // also what is asked of peers.
  [[nodiscard]] TlsKeys Issue(std::vector<std::string> names) const;
  // A certificate, in PEM, by which those who trust this authority come to trust the other.
  [[nodiscard]] std::string Endorse(const Authority& other) const;

 private:
  std::shared_ptr<EVP_PKEY> key_;
  std::string name_;
  std::shared_ptr<X509> certificate_;
};

}  // namespace paceline
