#include "core/coordinator/mismatch_text.h"

#include <fmt/format.h>

#include <set>
#include <string_view>
#include <vector>

#include "core/coordinator/verdict.h"
#include "core/model/checks.h"
#include "core/model/declaration.h"

namespace paceline {
namespace {

constexpr size_t kMostNamedProcesses = 4;
constexpr int kMostNamedOpinions = 3;

constexpr std::string_view kSplitAdvice =
    "Trainers load different data. Most likely the data is split or shuffled by a generator that "
    "has no seed, or the files differ between machines. Give the generator a seed:\n"
    "    order = np.random.default_rng(0).permutation(len(dataset))";
constexpr std::string_view kDatasetAdvice =
    "A trainer loads other data each time. Most likely the dataset keeps a position, or draws from "
    "a generator that the job cannot find. Draw from a global one, which it seeds for each "
    "sample:\n"
    "    noise = np.random.normal(size=shape)";
constexpr std::string_view kScheduleAdvice =
    "Two runs of the body disagree on a hyperparameter. Most likely it counts its own runs, as "
    "with enumerate(), and a trainer may run it more "
    "or "
    "fewer times than there are steps. Give distribute() a scheduler, or count by job.step:\n"
    "    group[\"lr\"] = lr * min(1, job.step / warm_up)";
constexpr std::string_view kAttributeAdvice =
    "The micro-batch changed {}, of which each trainer has its own, and later results depend on "
    "that. Compute it from the batch or from job.step alone, or keep it where the job can see it:\n"
    "    self.register_buffer(name, torch.tensor(value))";
constexpr std::string_view kPastAdvice =
    "The result depends on what a trainer has computed before. Most likely the body counts its own "
    "runs, updates a teacher or an average, or draws from a generator of its own. Use job.step and "
    "the global generators, and change all else after the inner loop:\n"
    "    job = paceline.distribute(model, optimizer, keep={\"teacher\": teacher})\n"
    "    for step in job.steps(...):\n"
    "        for batch in step:\n"
    "            loss.backward()\n"
    "        optimizer.step()\n"
    "        ...  # Update the teacher here.\n"
    "An operation whose threads add in any order does the same: set workers.threads to 1";
constexpr std::string_view kSetUpAdvice =
    "Most likely each trainer has made something of its own that is not in the model, from the "
    "time "
    "or from a generator that has no seed. Seed that, or keep it where the job can see it:\n"
    "    self.register_buffer(name, tensor)";
constexpr std::string_view kOptimizerAdvice =
    "If the script has an optimizer of its own, most likely that keeps something outside its "
    "state_dict(), or depends on the time";
constexpr std::string_view kMachineAdvice =
    "Otherwise one of those machines computes wrongly. It takes three that compute the same to "
    "tell "
    "which: resume the job with more workers or copies, or on other machines";

std::string NamesIn(const pb::Mismatch::Opinion& opinion) {
  std::set<std::string_view> all;
  for (const pb::Mismatch::Witness& witness : opinion.witnesses()) all.insert(witness.process());
  std::vector<std::string_view> names(all.begin(), all.end());
  if (names.size() <= kMostNamedProcesses) return fmt::format("{}", fmt::join(names, ", "));
  names.resize(kMostNamedProcesses - 1);
  return fmt::format("{} and {} more", fmt::join(names, ", "), all.size() - names.size());
}

// "worker-0, worker-2 against worker-1"
std::string Sides(const pb::Mismatch& mismatch) {
  std::vector<std::string> sides;
  for (const pb::Mismatch::Opinion& opinion : mismatch.opinions()) {
    if (std::ssize(sides) == kMostNamedOpinions) break;
    sides.push_back(NamesIn(opinion));
  }
  return fmt::format("{}", fmt::join(sides, " against "));
}

std::string WhatDiffers(const pb::Mismatch& mismatch, const pb::Declaration& declaration) {
  const pb::Fingerprint& first = mismatch.opinions(0).fingerprint();
  if (first.parts().empty()) return "";
  if (HasOtherSamples(mismatch)) {
    return first.samples().empty() ? " in its samples" : " in the data of " + first.samples();
  }
  if (HasOtherHyperparameters(mismatch)) {
    return fmt::format(" ({})",
                       Difference(first.groups(), mismatch.opinions(1).fingerprint().groups()));
  }
  return " in " + DifferingTensors(first, mismatch.opinions(1).fingerprint(), declaration);
}

std::string LikelyCause(const pb::Mismatch& mismatch, const pb::Findings& before) {
  const bool is_unsteady = HasUnsteadyTrainer(mismatch);
  if (HasOtherSamples(mismatch)) return std::string(is_unsteady ? kDatasetAdvice : kSplitAdvice);
  if (HasOtherHyperparameters(mismatch)) return std::string(kScheduleAdvice);
  if (const std::string changed = ChangeThatMatters(mismatch); !changed.empty()) {
    return fmt::format(kAttributeAdvice, changed);
  }
  if (mismatch.kind() == pb::Mismatch::KIND_STATE) {
    return fmt::format("{}. {}", kOptimizerAdvice, kMachineAdvice);
  }
  const bool is_of_old_trainers = !before.doubts().empty() && mismatch.opinions_size() > 0 &&
                                  mismatch.step() > before.open_case().step();
  const bool is_of_fresh_trainers = mismatch.kind() == pb::Mismatch::KIND_REPLAY &&
                                    before.open_case().kind() != pb::Mismatch::KIND_REPLAY;
  if (is_unsteady || is_of_old_trainers || is_of_fresh_trainers) return std::string(kPastAdvice);
  if (mismatch.opinions_size() != 2) return std::string(kSetUpAdvice);
  return fmt::format("{}\n{}", kSetUpAdvice, kMachineAdvice);
}

}  // namespace

std::string DescribeMismatch(const pb::Mismatch& mismatch, const pb::Declaration& declaration) {
  switch (mismatch.kind()) {
    case pb::Mismatch::KIND_MICRO_BATCH:
      return fmt::format("micro-batch {} of step {} differs{} when it is computed again: {}",
                         mismatch.micro_batch(), mismatch.step(),
                         WhatDiffers(mismatch, declaration), Sides(mismatch));
    case pb::Mismatch::KIND_JUMP:
      return fmt::format("step {} is wrong: {}{}", mismatch.step(), mismatch.subject(),
                         mismatch.opinions_size() > 1
                             ? ", and the excess is from " + NamesIn(mismatch.opinions(0))
                             : "");
    case pb::Mismatch::KIND_STATE:
      return fmt::format("before step {}, its holders differ in {}: {}", mismatch.step(),
                         mismatch.subject(), Sides(mismatch));
    case pb::Mismatch::KIND_REPLICAS:
      return fmt::format("after step {}, trainers differ in {}: {}", mismatch.step(),
                         mismatch.subject(), Sides(mismatch));
    default:
      return fmt::format("step {} has another gradient than before the job went back",
                         mismatch.step());
  }
}

std::string ExplainFailure(const pb::Mismatch& mismatch, const pb::Findings& before,
                           const pb::Plan& plan) {
  const std::string cause = plan.spec().has_model()
                                ? "The model is built in, so a machine computes wrongly. It takes "
                                  "three workers that compute the same to tell which"
                                : LikelyCause(mismatch, before);
  return fmt::format(
      "{}. {}\nTo train without the promise of the same bits, set check.fraction to 0",
      DescribeMismatch(mismatch, plan.declaration()), cause);
}

}  // namespace paceline
