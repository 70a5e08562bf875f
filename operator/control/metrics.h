// The metrics of the operator, and of each job as its status has it. Any thread may call it.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "core/base/types.h"

namespace paceline::kube {

struct Job;

class Metrics {
 public:
  // What is read at the time of a scrape.
  struct Readings {
    bool leading = false;
    size_t backlog = 0;
    std::vector<std::shared_ptr<const Job>> jobs;
  };

  Metrics();
  ~Metrics();

  void CountPass(Duration duration, bool failed);
  void CountApiCall(const std::string& client, const std::string& method, int status);

  // In Prometheus's text format.
  std::string Scrape(const Readings& readings);

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace paceline::kube
