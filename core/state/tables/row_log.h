// The steps that a shard has taken while its tables were still being copied, for those to catch up.
//
// It takes memory by the rows of those steps, as the snapshot that is being copied does.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <utility>

namespace paceline {

class RowLog {
 public:
  void BeginCopy() { is_copying_ = true; }
  void EndCopy() { is_copying_ = false; }
  // Whether changes have to be added here, and the tables cannot be read.
  [[nodiscard]] bool open() const { return is_copying_ || !changes_.empty(); }
  [[nodiscard]] uint64_t bytes() const { return bytes_; }

  void Add(uint64_t bytes, std::function<void()> change) {
    bytes_ += bytes;
    changes_.emplace_back(bytes, std::move(change));
  }
  // Once the copy has ended, makes changes of about so many bytes. Returns whether to call again.
  bool Replay(uint64_t bytes) {
    if (is_copying_ || changes_.empty()) return false;
    for (uint64_t done = 0; done <= bytes && !changes_.empty(); changes_.pop_front()) {
      changes_.front().second();
      done += changes_.front().first;
      bytes_ -= changes_.front().first;
    }
    return true;
  }

 private:
  bool is_copying_ = false;
  uint64_t bytes_ = 0;
  std::deque<std::pair<uint64_t, std::function<void()>>> changes_;
};

}  // namespace paceline
