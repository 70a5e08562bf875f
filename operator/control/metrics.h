// The operator's own metrics. Any thread may call it.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>

#include "core/types.h"

namespace paceline::kube {

class Metrics {
 public:
  // What is read at the time of a scrape.
  struct Readings {
    bool leading = false;
    size_t backlog = 0;
    std::map<std::string, size_t> jobs_by_state;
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
