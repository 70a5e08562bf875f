// Asks each running coordinator for its status, once a second. Any thread may call it.
//
// The calls are asynchronous and bounded in time and size, so a coordinator that hangs or babbles
// costs the other jobs nothing.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>

#include "operator/reconcile/reconciler.h"

namespace paceline::kube {

class Prober {
 public:
  explicit Prober(std::function<void(const JobKey&)> on_news) : on_news_(std::move(on_news)) {}

  void Run(const std::stop_token& stop);

  // Follows this pod for the job from now on, or none. Returns what it has said so far. A job
  // without an `authority` is asked without TLS.
  Hearing Follow(const JobKey& key, const Pod* coordinator, const std::string& authority);

 private:
  struct Target;
  struct Call;

  void OnAnswer(Call& call);

  std::function<void(const JobKey&)> on_news_;
  std::mutex mutex_;
  std::map<JobKey, std::shared_ptr<Target>> targets_;  // Guarded by mutex_, as are their fields.
};

}  // namespace paceline::kube
