// OpenSSL's objects and errors, in C++'s terms.
#pragma once

#include <openssl/err.h>

#include <memory>
#include <string>

namespace paceline {

template <auto kFree>
struct Freer {
  void operator()(auto* object) const { kFree(object); }
};

template <typename Object, auto kFree>
using Owned = std::unique_ptr<Object, Freer<kFree>>;

// Says what first went wrong on this thread, and forgets it.
inline std::string TakeOpenSslError() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "OpenSSL gives no reason";
}

}  // namespace paceline
