// What `paceline run` shows while a job runs: on a terminal a bar that redraws itself below the
// news, and elsewhere plain lines.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/types.h"

namespace paceline {

namespace pb {
class Status;
}

class Console {
 public:
  // Writes to standard error.
  Console();

  // Call when the status changes, and now and then besides.
  void Show(const pb::Status& status, Time now);
  void Say(std::string_view text);
  // Leaves the last progress on its line.
  void Finish(const pb::Status& status);

 private:
  void ShowNews(const pb::Status& status);
  void ShowWaiting(const std::string& waiting, Time now);
  void Draw(const pb::Status& status);

  bool terminal_;
  std::string bar_;
  Time next_draw_{};
  uint64_t drawn_step_ = 0;
  std::set<std::string> warned_;
  std::set<std::pair<double, std::string>> shown_news_;  // By time and text.
  std::string waiting_;
  Time say_waiting_at_ = kNever;
};

}  // namespace paceline
