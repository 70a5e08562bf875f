#include "operator/control/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <utility>

#include "operator/reconcile/conditions.h"
#include "operator/reconcile/objects.h"

namespace paceline::kube {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

constexpr const char* kMetricPrefix = "paceline_operator_";
constexpr std::array kJobStates = {kStarting,  kRunning,   kRestarting, kSuspending,
                                   kSuspended, kSucceeded, kFailed};

// A job that has had no pass yet is about to start.
bool IsIn(const Job& job, const char* state) {
  return (job.status.has_state() ? job.status.state() : kStarting) == state;
}

// A series for each job. It is made anew for every scrape, so none outlives its job.
class JobFamily {
 public:
  JobFamily(const std::string& name, const char* help, MetricType type = MetricType::Gauge)
      : family_{.name = kMetricPrefix + name, .help = help, .type = type} {}

  template <typename Number>
  void Add(const Job& job, Number value, const char* state = nullptr) {
    prometheus::ClientMetric& series = family_.metric.emplace_back();
    series.label = {{"namespace", job.key.ns}, {"training_job", job.key.name}};
    if (state != nullptr) series.label.push_back({"state", state});
    series.gauge.value = series.counter.value = static_cast<double>(value);
  }

  void MoveTo(std::vector<MetricFamily>& families) {
    if (!family_.metric.empty()) families.push_back(std::move(family_));
  }

 private:
  MetricFamily family_;
};

void CollectJobs(const Metrics::Readings& readings, std::vector<MetricFamily>& families) {
  JobFamily states("job_state", "1 for the state that the job is in, and 0 for the others.");
  JobFamily step("job_step", "The job's last committed step.");
  JobFamily planned("job_planned_steps", "The steps of the whole job, once they are known.");
  JobFamily loss("job_loss", "The loss of the job's last step, if it was finite.");
  JobFamily workers("job_workers", "The job's workers whose pods are running.");
  JobFamily restarts("job_restarts_total", "The job's pods that failed and were replaced.",
                     MetricType::Counter);
  for (const auto& job : readings.jobs) {
    const pb::TrainingJobStatus& status = job->status;
    for (const char* state : kJobStates) states.Add(*job, IsIn(*job, state), state);
    step.Add(*job, status.step());
    if (status.steps() > 0) planned.Add(*job, status.steps());
    if (status.has_loss()) loss.Add(*job, status.loss());
    workers.Add(*job, status.workers());
    restarts.Add(*job, status.restarts());
  }
  for (JobFamily* family : {&states, &step, &planned, &loss, &workers, &restarts}) {
    family->MoveTo(families);
  }
}

}  // namespace

struct Metrics::Families {
  template <typename Kind>
  prometheus::Family<Kind>& Add(prometheus::detail::Builder<Kind> builder, const std::string& name,
                                const char* help) {
    return builder.Name(kMetricPrefix + name).Help(help).Register(registry);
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
  for (const char* state : kJobStates) {
    const auto count =
        std::ranges::count_if(readings.jobs, [&](const auto& job) { return IsIn(*job, state); });
    families_->jobs.Add({{"state", state}}).Set(static_cast<double>(count));
  }
  std::vector<MetricFamily> families = families_->registry.Collect();
  CollectJobs(readings, families);
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace paceline::kube
