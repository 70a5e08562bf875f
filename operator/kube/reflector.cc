#include "operator/kube/reflector.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "core/base/status_macros.h"
#include "io/http/url.h"
#include "io/log.h"
#include "io/token.h"

namespace paceline::kube {
namespace {

constexpr Duration kShortestPause = std::chrono::milliseconds(100);
constexpr Duration kLongestPause = std::chrono::seconds(2);
// Watches are short, because one whose connection has silently died is noticed only at its end.
constexpr int kWatchSeconds = 30;

// The versions of one kind of object are numbers that grow.
uint64_t VersionOf(const Json& object) {
  uint64_t version = 0;
  return absl::SimpleAtoi(TextAt(object, "metadata", "resourceVersion"), &version) ? version : 0;
}

}  // namespace

Reflector::Reflector(Client& client, std::string path, const std::string& label_selector,
                     Listener& listener)
    : client_(client),
      path_(std::move(path)),
      query_("?labelSelector=" + PercentEncode(label_selector)),
      listener_(listener) {}

void Reflector::Run(const std::stop_token& stop) {
  std::string complaint;
  for (Duration pause{}; SleepUntil(Now() + pause, stop);) {
    const Time began = Now();
    const bool listing = version_.empty();
    const absl::Status status = listing ? List() : Watch();
    if (absl::IsFailedPrecondition(status)) version_.clear();
    // Or a few dozen huge objects would keep all the others from being seen.
    if (listing && absl::IsOutOfRange(status)) page_size_ = std::max(page_size_ / 4, 1);
    const bool went_well = listing ? status.ok() : Now() - began > kLongestPause;
    pause = went_well ? Duration() : std::clamp(2 * pause, kShortestPause, kLongestPause);
    const std::string problem(status.message());
    if (std::exchange(complaint, problem) != problem && !status.ok() && !stop.stop_requested()) {
      LogWarning(fmt::format("cannot {} {}: {}", listing ? "list" : "watch", path_, problem));
    }
  }
}

bool Reflector::listed() const {
  const std::scoped_lock lock(mutex_);
  return reached_.has_value();
}

bool Reflector::AwaitWrite(const Json& object, Duration timeout,
                           const std::stop_token& stop) const {
  const uint64_t version = VersionOf(object);
  std::unique_lock lock(mutex_);
  return advanced_.wait_for(lock, stop, timeout, [&] { return reached_ >= version; });
}

absl::Status Reflector::List() {
  listener_.OnListBegin();
  for (std::string next;;) {
    ASSIGN_OR_RETURN(const Json page,
                     client_.Get(fmt::format("{}{}&limit={}&continue={}", path_, query_, page_size_,
                                             PercentEncode(next))));
    for (const Json& object : At(page, "items")) listener_.OnListed(object);
    next = TextAt(page, "metadata", "continue");
    if (!next.empty()) continue;
    listener_.OnListEnd();
    Reach(page);
    return absl::OkStatus();
  }
}

absl::Status Reflector::Watch() {
  const uint64_t seconds = kWatchSeconds + RandomId() % kWatchSeconds;
  const std::string path =
      fmt::format("{}{}&watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                  path_, query_, seconds, PercentEncode(version_));
  return client_.Watch(path, std::chrono::seconds(seconds + 5), [&](const Json& event) {
    const std::string type = TextAt(event, "type");
    if (type != "BOOKMARK") listener_.OnEvent(event["object"], type == "DELETED");
    Reach(event["object"]);
    return absl::OkStatus();
  });
}

void Reflector::Reach(const Json& object) {
  version_ = TextAt(object, "metadata", "resourceVersion");
  const std::scoped_lock lock(mutex_);
  reached_ = VersionOf(object);
  advanced_.notify_all();
}

}  // namespace paceline::kube
