// The jobs that are due for a pass. Any thread may call it.
//
// A job waits in it once, however often it is added, and is never with two workers at a time.
// Passes over one job are spaced out, the more so the longer they have been failing, so no job can
// crowd out the others.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <utility>

#include "core/base/types.h"
#include "operator/reconcile/objects.h"

namespace paceline::kube {

// How long to leave something alone that has failed `failures` times in a row.
Duration RetryDelay(int failures);

class WorkQueue {
 public:
  void Add(const JobKey& key, Time due = {});
  // Waits for a job to be due, or for the stop.
  std::optional<JobKey> Take(const std::stop_token& stop);
  // Ends a pass. One that failed is made again.
  void Done(const JobKey& key, bool failed);

  // How many are due and not yet taken.
  [[nodiscard]] size_t backlog() const;

 private:
  struct Entry {
    Time due = kNever;
    Time rest_until{};
    int failures = 0;
    bool taken = false;
    // One that is not due is looked at when it has rested, to be forgotten.
    [[nodiscard]] Time turn() const {
      return due == kNever ? rest_until : std::max(due, rest_until);
    }
  };

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<JobKey, Entry> entries_;         // Guarded by mutex_.
  std::set<std::pair<Time, JobKey>> line_;  // Those not taken, by turn. Guarded by mutex_.
};

}  // namespace paceline::kube
