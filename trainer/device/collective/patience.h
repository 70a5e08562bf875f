// How long one reduction may wait, over all of its phases.
#pragma once

#include <functional>
#include <stdexcept>

#include "core/base/types.h"

namespace paceline::device {

// What another group may mend.
class Trouble : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Patience {
 public:
  // Keeps the reference.
  Patience(Duration timeout, const std::function<bool()>& goes_on);

  // Asks until `is_over`, ever less often. Throws Trouble at the timeout, or unless it `goes_on`.
  void WaitUntil(const std::function<bool()>& is_over);

 private:
  const Duration timeout_;
  const std::function<bool()>& goes_on_;
  const Time began_;
  Time next_question_;
};

}  // namespace paceline::device
