// A process's keys, and which of its connections must use them.
//
// Every port takes TLS, whatever the job says, and tells it from plain text by the first byte. So a
// process that has yet to see the job can dial with TLS, and be right.
#pragma once

#include <atomic>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "io/tls/keys.h"
#include "proto/job.pb.h"

namespace paceline {

// The job's `encryption`, for a process that has not seen the job.
inline constexpr const char* kEncryptionVariable = "PACELINE_ENCRYPTION";
// A certificate that endorses the job's authority, for its processes to show beside their own.
inline constexpr const char* kEndorsementVariable = "PACELINE_ENDORSEMENT";

// "auto", "always" or "none".
std::string EncryptionWord(pb::Encryption setting);
// Nothing if kEncryptionVariable is not set.
absl::StatusOr<std::optional<pb::Encryption>> EncryptionFromEnvironment();

// Any thread may call it.
class Encryption {
 public:
  explicit Encryption(TlsKeys keys, std::optional<pb::Encryption> setting = std::nullopt)
      : keys_(std::move(keys)), setting_(setting) {}

  // Takes the job's setting, except with keys that the user gave, which are always used.
  void Follow(pb::Encryption setting) {
    if (!keys_.server_name.empty()) setting_ = setting;
  }

  [[nodiscard]] const TlsKeys& keys() const { return keys_; }
  // Null if a connection to that host is to be plain.
  [[nodiscard]] const TlsKeys* KeysToDial(std::string_view host) const;
  [[nodiscard]] bool AdmitsPlain(bool from_loopback) const;

 private:
  TlsKeys keys_;
  std::atomic<std::optional<pb::Encryption>> setting_;
};

// What a failed handshake most likely means.
std::string_view AdviceOnHandshake(const TlsKeys& keys);

}  // namespace paceline
