#include "cli/launcher/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "core/base/printable.h"
#include "proto/status.pb.h"

namespace paceline {
namespace {

constexpr Duration kTerminalInterval = std::chrono::milliseconds(100);
constexpr Duration kPlainInterval = std::chrono::seconds(2);
// Shorter waits are a normal part of starting and recovering.
constexpr Duration kNoteworthyWait = std::chrono::seconds(1);
constexpr size_t kMaxBarColumns = 30;
constexpr std::string_view kEraseLine = "\r\033[K";

void Write(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

size_t Columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string FormatSeconds(double seconds) {
  const int64_t whole = std::llround(std::min(seconds, 1e9));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::string FormatProgress(const pb::Status& status) {
  std::string text = fmt::format("step {}", status.step());
  if (status.steps() > 0) text += fmt::format("/{}", status.steps());
  if (status.has_loss()) text += fmt::format("  loss {:.4g}", status.loss());
  if (status.steps_per_second() > 0) {
    text += fmt::format("  {:.0f} samples/s", status.samples_per_second());
  }
  if (status.steps_per_second() > 0 && status.steps() > 0) {
    const auto left = static_cast<double>(status.steps() - status.step());
    text += fmt::format("  {} left", FormatSeconds(left / status.steps_per_second()));
  }
  return text;
}

}  // namespace

Console::Console() : terminal_(isatty(STDERR_FILENO) != 0) {}

void Console::Show(const pb::Status& status, Time now) {
  for (const std::string& warning : status.warnings()) {
    if (warned_.insert(warning).second) Say("warning: " + warning);
  }
  ShowNews(status);
  ShowWaiting(status.waiting(), now);
  if (status.under_review()) return;
  if (now < next_draw_ || status.step() == drawn_step_) return;
  next_draw_ = now + (terminal_ ? kTerminalInterval : kPlainInterval);
  Draw(status);
}

void Console::Say(std::string_view text) {
  Write(fmt::format("{}{}\n{}", bar_.empty() ? "" : kEraseLine, PrintableLines(text), bar_));
}

void Console::Finish(const pb::Status& status) {
  if (status.step() != drawn_step_ && !status.under_review()) Draw(status);
  if (!std::exchange(bar_, "").empty()) Write("\n");
}

void Console::ShowNews(const pb::Status& status) {
  std::set<std::pair<double, std::string>> news;
  for (const pb::Event& event : status.news()) {
    const auto& item = *news.emplace(event.time(), event.text()).first;
    // A trainer that keeps failing in the same way is shown once.
    const bool is_new = event.kind() == pb::Event::KIND_RESTARTED
                            ? warned_.insert(event.text()).second
                            : !shown_news_.contains(item);
    if (is_new) Say(event.text());
  }
  shown_news_ = std::move(news);
}

void Console::ShowWaiting(const std::string& waiting, Time now) {
  if (std::exchange(waiting_, waiting) != waiting) {
    say_waiting_at_ = waiting.empty() ? kNever : now + kNoteworthyWait;
  }
  if (now < say_waiting_at_) return;
  say_waiting_at_ = kNever;
  Say("waiting: " + waiting);
}

void Console::Draw(const pb::Status& status) {
  if (status.steps() == 0 && status.step() == 0) return;
  drawn_step_ = status.step();
  const std::string text = FormatProgress(status);
  if (!terminal_) return Say(text);

  // A line that wrapped could not be erased.
  const size_t room = Columns() - 1;
  const size_t most = status.steps() > 0 ? kMaxBarColumns : 0;
  const size_t width = std::min(most, room - std::min(room, text.size() + 1));
  bar_.clear();
  for (size_t i = 0; i < width; ++i) bar_ += i < width * status.step() / status.steps() ? "█" : "░";
  bar_ += (width > 0 ? " " + text : text).substr(0, room - width);
  Write(fmt::format("{}{}", kEraseLine, bar_));
}

}  // namespace paceline
