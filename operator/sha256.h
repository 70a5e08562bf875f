// SHA-256 of bytes that come in pieces.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>

namespace paceline::kube {

class Sha256 {
 public:
  Sha256();

  Sha256& Add(std::string_view bytes);
  // In hexadecimal. Nothing may be added afterwards.
  std::string Finish();

 private:
  std::shared_ptr<EVP_MD_CTX> context_;
};

}  // namespace paceline::kube
