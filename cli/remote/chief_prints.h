// Picks the chief's prints out of the logs of a job's workers, whichever worker has the chief.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace paceline {

class ChiefPrints {
 public:
  // Takes the next whole lines of that worker's pod, and returns those to show.
  std::string Take(uint32_t worker, const std::string& pod, std::string_view lines);
  // The workers that last said that they have the chief.
  [[nodiscard]] std::vector<uint32_t> chiefs() const;

 private:
  struct Log {
    std::string pod;
    bool has_chief = false;
    bool has_looped = false;
    uint64_t early_lines = 0;
  };

  std::map<uint32_t, Log> logs_;
  // A job has no chief before its first loop. Until then all trainers print much the same, and each
  // line is shown from the first worker that gets so far.
  uint64_t early_lines_shown_ = 0;
};

}  // namespace paceline
