#include "operator/control/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "operator/reconcile/conditions.h"

namespace paceline::kube {

struct Metrics::Families {
  template <typename Kind>
  prometheus::Family<Kind>& Add(prometheus::detail::Builder<Kind> builder, const std::string& name,
                                const char* help) {
    return builder.Name("paceline_operator_" + name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  prometheus::Family<prometheus::Histogram>& passes =
      Add(prometheus::BuildHistogram(), "reconcile_seconds", "Passes over one job, by result.");
  prometheus::Family<prometheus::Counter>& calls =
      Add(prometheus::BuildCounter(), "kubernetes_requests_total",
          "Requests to the API server. The code is 0 if there was no reply.");
  prometheus::Family<prometheus::Gauge>& leader =
      Add(prometheus::BuildGauge(), "leader", "Whether this replica is the leader.");
  prometheus::Family<prometheus::Gauge>& backlog =
      Add(prometheus::BuildGauge(), "queue_depth", "Jobs that are due for a pass.");
  prometheus::Family<prometheus::Gauge>& jobs =
      Add(prometheus::BuildGauge(), "jobs", "Jobs, by state.");
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

void Metrics::CountPass(Duration duration, bool failed) {
  families_->passes
      .Add({{"result", failed ? "error" : "success"}},
           prometheus::Histogram::BucketBoundaries{0.001, 0.01, 0.1, 1, 10})
      .Observe(ToSeconds(duration));
}

void Metrics::CountApiCall(const std::string& client, const std::string& method, int status) {
  families_->calls.Add({{"client", client}, {"method", method}, {"code", std::to_string(status)}})
      .Increment();
}

std::string Metrics::Scrape(const Readings& readings) {
  families_->leader.Add({}).Set(readings.leading ? 1 : 0);
  families_->backlog.Add({}).Set(static_cast<double>(readings.backlog));
  for (const char* state :
       {kStarting, kRunning, kRestarting, kSuspending, kSuspended, kSucceeded, kFailed}) {
    const auto found = readings.jobs_by_state.find(state);
    families_->jobs.Add({{"state", state}})
        .Set(found == readings.jobs_by_state.end() ? 0 : static_cast<double>(found->second));
  }
  return prometheus::TextSerializer().Serialize(families_->registry.Collect());
}

}  // namespace paceline::kube
