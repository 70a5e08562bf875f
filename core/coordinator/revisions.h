// Keeps a job's history of what its trainers ran, and of how often it went back.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/base/types.h"
#include "proto/storage.pb.h"

namespace paceline {

// Records that the steps after `step` are taken with these changes, and returns that as a sentence.
std::string AddRevision(Step step, const std::vector<std::string>& changes, pb::History& history);

// The steps before the last revision, or 0.
Step LastRevised(const pb::History& history);

// The job has lost its steps after `step`. They will be taken again as last revised.
void AddRollback(Step step, pb::History& history);

// Picks out the reports of sources that a job has to record.
class SourceWatch {
 public:
  // True only once for the same sources, so workers that differ cannot keep replacing each other's.
  // A trainer that may yet be refused does not count.
  bool IsNew(const pb::Report& report);

 private:
  std::set<std::string> seen_;
};

}  // namespace paceline
