// The files that tell a job's story: events.jsonl, TensorBoard's events and the traces.
//
// Nothing depends on them, so they are never synced, and a disk in trouble costs only a gap.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "core/checkpoint/file_system.h"
#include "core/model/logged.h"
#include "core/runtime/node.h"
#include "proto/insight.pb.h"

namespace paceline {

class EventLog {
 public:
  // Goes on from what an earlier coordinator left in `root`, which must be claimed.
  EventLog(Environment& env, FileSystem& files, std::string root, uint64_t incarnation, Step step);

  void Add(pb::Event event, Step step);
  void Add(const pb::StepRecord& record);
  void AddResults(const Logged& results, Step step);
  // What was said of later steps no longer holds.
  void GoBackTo(Step step);
  // Writes what has been added.
  void Flush();

  // `host` may be any text.
  void StoreTrace(std::string_view host, const pb::Trace& subject, std::string_view text);

  // The last few events that a user should hear of as they happen, among those added here.
  [[nodiscard]] const std::deque<pb::Event>& news() const { return news_; }
  // Over the job's whole life.
  void DescribeRestarts(pb::Readings::Job& readings) const;

 private:
  // A file that only grows, by whole entries.
  struct Log {
    std::unique_ptr<File> file;
    std::string pending;

    void Flush();
  };

  // Returns whether the job had ended, or had yet to begin.
  bool ReadEvents();
  void Count(const pb::Event& event);
  void RemoveTracesAfter(Step step);

  Environment& env_;
  FileSystem& files_;
  std::string root_;
  Log events_;
  Log scalars_;
  std::deque<pb::Event> news_;
  std::map<std::pair<std::string, std::string>, uint64_t> restarts_;  // By component and cause.
};

}  // namespace paceline
