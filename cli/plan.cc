#include "cli/plan.h"

#include <fmt/core.h>

#include <string>
#include <vector>

#include "cli/help.h"
#include "cli/plan_text.h"
#include "core/base/printable.h"
#include "core/model/declaration.h"
#include "core/model/placement.h"
#include "core/spec/job_spec.h"
#include "core/spec/json.h"
#include "core/spec/strategy.h"
#include "io/posix/memory.h"
#include "services/worker/rehearsal.h"
#include "tools/planning/fit.h"
#include "tools/planning/partitioner.h"

namespace paceline {
namespace {

const char* WhyStrategy(pb::Strategy asked, pb::Strategy decided) {
  if (asked != pb::STRATEGY_AUTO) return "the job asks for it";
  if (decided == pb::STRATEGY_ALLREDUCE) return "the job has no servers";
  return decided == pb::STRATEGY_HYBRID ? "the job has servers, and the model has tables"
                                        : "the job has servers, and the model has no tables";
}

const char* WhyPartitions(Partitioning::Reason reason) {
  using enum Partitioning::Reason;
  return reason == kGiven    ? "parameterServers.partitions says so"
         : reason == kGrowth ? "a keyed table may reach any size"
         : reason == kBytes  ? "fewer partitions would leave memory uneven"
                             : "the cost model expects the shortest step";
}

void PlaceDense(Range floats, const std::vector<Range>& shards, pb::Preview::Tensor& tensor) {
  for (uint32_t i = 0; i < shards.size(); ++i) {
    if (shards[i].begin <= floats.begin ? floats.begin < shards[i].end
                                        : !shards[i].Intersect(floats).empty()) {
      tensor.add_servers(i);
    }
  }
  if (tensor.servers().empty()) tensor.add_servers(shards.size() - 1);  // It has no elements.
  tensor.set_reason("dense tensors are cut into equal shards");
}

void PlaceTensors(const Prospect& prospect, pb::Preview& preview) {
  const Layout layout(prospect.declaration);
  const uint32_t servers = ServerCount(prospect.spec);
  const std::vector<Range> shards = ServerRanges(prospect.declaration, prospect.spec, servers);
  std::vector<Partitioning> partitions;
  if (servers > 0) partitions = Partition(prospect.declaration, prospect.spec, prospect.survey);
  int table = 0;
  for (const pb::TensorInfo& info : prospect.declaration.tensors()) {
    const Range floats = layout.tensors()[preview.tensors_size()];
    pb::Preview::Tensor& tensor = *preview.add_tensors();
    tensor.set_name(info.name());
    *tensor.mutable_shape() = info.shape();
    tensor.set_kind(info.kind());
    tensor.set_bytes(Bytes(info));
    if (!IsTable(info)) {
      tensor.set_reason("dense gradients are all-reduced");
      if (!AllReduces(prospect.spec)) PlaceDense(floats, shards, tensor);
      continue;
    }
    if (table < prospect.survey.rows_size()) tensor.set_rows_read(prospect.survey.rows(table));
    tensor.set_reason("there are no servers");
    if (servers > 0) {
      const auto& [spread, reason] = partitions[table];
      for (uint32_t i = 0; i < spread.partitions(); ++i) {
        tensor.add_servers((spread.first() + i) % servers);
      }
      std::sort(tensor.mutable_servers()->begin(), tensor.mutable_servers()->end());
      tensor.set_reason(WhyPartitions(reason));
    }
    ++table;
  }
}

pb::Preview PreviewOf(const pb::TrainingJob& job, const Rehearsal& rehearsal, bool one_host) {
  const pb::JobSpec spec = Resolve(job.spec());
  const pb::Budgets budgets = BudgetsOf(spec, one_host ? MemoryLimit() : 0);
  const auto prospect_of = [&](const pb::Survey& survey) {
    Prospect prospect = ProspectOf(rehearsal.declaration, spec, survey, one_host);
    FitStateCopies(budgets.worker(), prospect);
    return prospect;
  };
  const Prospect prospect = prospect_of(rehearsal.survey);
  pb::Preview preview;
  preview.set_name(job.metadata().name());
  preview.set_strategy(StrategyWord(prospect.spec.strategy()));
  preview.set_reason(WhyStrategy(job.spec().strategy(), prospect.spec.strategy()));
  preview.set_workers(spec.workers().replicas());
  preview.set_trainers(spec.workers().trainers());
  preview.set_micro_batches(spec.micro_batches());
  preview.set_shared_memory(prospect.shares_memory);
  PlaceTensors(prospect, preview);
  if (rehearsal.survey.has_costs()) *preview.mutable_costs() = rehearsal.survey.costs();
  *preview.mutable_forecast() = Forecast(prospect);
  *preview.mutable_budgets() = budgets;

  // A run looks first at the declaration alone.
  const pb::Forecast unmeasured = Forecast(prospect_of({}));
  for (const pb::Forecast* forecast : {&preview.forecast(), &unmeasured}) {
    const std::string misfit = Misfit(*forecast, preview.budgets(), prospect.spec);
    if (!misfit.empty()) preview.set_refusal(misfit);
  }
  return preview;
}

}  // namespace

absl::StatusOr<ExitStatus> PrintPlan(const pb::TrainingJob& job, bool one_host, bool json) {
  const absl::StatusOr<Rehearsal> rehearsal = Rehearse(Resolve(job.spec()));
  if (absl::IsCancelled(rehearsal.status())) return kExitInterrupted;
  if (!rehearsal.ok()) {
    std::string message(rehearsal.status().message());
    if (const std::string_view remedy = RemedyFor(message); !remedy.empty()) {
      message = fmt::format("{}\n{}", message, remedy);
    }
    if (!absl::IsAborted(rehearsal.status()))
      return absl::Status(rehearsal.status().code(), message);
    fmt::print(stderr, "{}\n", PrintableLines(message));
    return kExitFailed;
  }
  const pb::Preview preview = PreviewOf(job, *rehearsal, one_host);
  fmt::print("{}", json ? PrintableJson(ToJson(preview, 2)) + "\n" : PlanText(preview));
  std::fflush(stdout);
  if (preview.has_refusal()) return absl::ResourceExhaustedError(preview.refusal());
  return kExitSucceeded;
}

}  // namespace paceline
