// SHA-256 of bytes that come in pieces.
#pragma once

#include <openssl/types.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace paceline {

class Sha256 {
 public:
  Sha256();

  Sha256& Add(std::string_view bytes);
  Sha256& Add(std::span<const std::byte> bytes) {
    return Add(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  }
  // In hexadecimal. Nothing may be added afterwards.
  std::string Finish();

 private:
  std::shared_ptr<EVP_MD_CTX> context_;
};

}  // namespace paceline
