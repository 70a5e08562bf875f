// What all parts of one run share: virtual time, the events to come, chance, and the trace.
//
// Events run one at a time, by their time and then in the order of their making, and all chance
// comes from one stream. So a run is a function of its seed.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/runtime/buffer.h"
#include "sim/pace.h"
#include "sim/random.h"
#include "sim/simulation.h"

namespace paceline::pb {
class Message;
}

namespace paceline::sim {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

class Process;

// Sees what living processes do, as they do it.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void OnSend(Process& /*from*/, const pb::Message&, const Slice& /*payload*/) {}
  virtual void OnReceive(Process& /*at*/, const pb::Message&, const Slice& /*payload*/) {}
  virtual void OnAdvanced(Process&) {}
  // Between these two the thread runs the process's node, and nothing of the simulated network.
  virtual void OnEnter(Process&) {}
  virtual void OnLeave(Process&) {}
};

class World {
 public:
  World(uint64_t key, Pace pace, Tracer tracer)
      : pace_(pace), random_(key), tracer_(std::move(tracer)) {}

  [[nodiscard]] Time now() const { return now_; }
  [[nodiscard]] const Pace& pace() const { return pace_; }
  Random& random() { return random_; }

  void At(Time time, std::function<void()> action);
  void After(Duration delay, std::function<void()> action) { At(now_ + delay, std::move(action)); }
  // Returns false if there is none.
  bool RunNextEvent();

  void Observe(Observer& observer) { observers_.push_back(&observer); }
  [[nodiscard]] const std::vector<Observer*>& observers() const { return observers_; }

  [[nodiscard]] bool tracing() const { return tracer_ != nullptr; }
  template <typename... Args>
  void Trace(fmt::format_string<Args...> format, Args&&... args) {
    if (tracing()) Write(fmt::format(format, std::forward<Args>(args)...));
  }
  // The first broken invariant ends the run.
  template <typename... Args>
  void Fail(fmt::format_string<Args...> format, Args&&... args) {
    if (failed()) return;
    report_.violation = fmt::format(format, std::forward<Args>(args)...);
    Trace("BROKEN: {}", report_.violation);
  }
  // For an invariant that holds only while no wrong result can count.
  template <typename... Args>
  void FailUnlessTainted(fmt::format_string<Args...> format, Args&&... args) {
    if (!tainted_) Fail(format, std::forward<Args>(args)...);
  }
  // A result is wrong in a way that the job need not notice at once.
  void Taint() { tainted_ = true; }
  [[nodiscard]] bool tainted() const { return tainted_; }
  // `what` must outlive the report.
  void Count(std::string_view what) { ++report_.counts[what]; }

  [[nodiscard]] bool failed() const { return !report_.violation.empty(); }
  [[nodiscard]] const Report& report() const { return report_; }

 private:
  struct Event {
    std::pair<Time, uint64_t> order;
    std::function<void()> action;
  };

  void Write(std::string_view line);

  Time now_{};
  std::vector<Event> events_;  // A heap.
  uint64_t scheduled_ = 0;
  Pace pace_;
  Random random_;
  std::vector<Observer*> observers_;
  Tracer tracer_;
  Report report_;
  bool tainted_ = false;
};

}  // namespace paceline::sim
