// Work on a disk that may be full or read-only for a while: it is tried again, ever more seldom,
// and meanwhile its last error is there for the job's status.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "core/runtime/node.h"

namespace paceline {

class DiskRetry {
 public:
  explicit DiskRetry(Environment& env) : env_(env) {}

  // Invokes `work` unless it has failed too recently. Passes on only errors that will not go away.
  template <typename... Work>
  absl::Status Try(Work&&... work) {
    if (env_.Now() < next_try_) return absl::OkStatus();
    absl::Status status = std::invoke(std::forward<Work>(work)...);
    if (!absl::IsUnavailable(status)) return status;
    const std::string trouble = std::string(status.message()) + "; trying again until it works";
    if (trouble != trouble_) env_.Log(Severity::kWarning, trouble);
    trouble_ = trouble;
    backoff_ = std::clamp(2 * backoff_, kShortestBackoff, kLongestBackoff);
    next_try_ = env_.Now() + backoff_;
    return absl::OkStatus();
  }

  // The work has got all the way through.
  void OnDone() {
    trouble_.clear();
    backoff_ = {};
  }

  [[nodiscard]] const std::string& trouble() const { return trouble_; }

 private:
  static constexpr Duration kShortestBackoff = std::chrono::milliseconds(250);
  static constexpr Duration kLongestBackoff = std::chrono::seconds(8);

  Environment& env_;
  std::string trouble_;
  Duration backoff_{};
  Time next_try_{};
};

}  // namespace paceline
