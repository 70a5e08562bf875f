#include "tools/audit/diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/job_directory.h"
#include "core/model/declaration.h"
#include "core/model/mode.h"
#include "core/spec/json.h"
#include "core/spec/schema.h"
#include "tools/audit/run_files.h"
#include "tools/audit/step_reader.h"

namespace paceline {
namespace {

bool SameNumber(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

absl::Status CompareLedgers(File& first, File& second, RunDifference& difference) {
  StepReader first_reader(first);
  StepReader second_reader(second);
  // One that has ended stays so, even if its file grows.
  std::optional<pb::StepRecord> a(std::in_place);
  std::optional<pb::StepRecord> b(std::in_place);
  while (a || b) {
    if (a) {
      ASSIGN_OR_RETURN(a, first_reader.Next());
    }
    if (b) {
      ASSIGN_OR_RETURN(b, second_reader.Next());
    }
    if (difference.parting || !a || !b) continue;
    if (!SameNumber(a->loss(), b->loss()) || !SameNumber(a->grad_norm(), b->grad_norm())) {
      difference.parting = {*a, *b};
    }
  }
  difference.first_steps = first_reader.steps();
  difference.second_steps = second_reader.steps();
  return absl::OkStatus();
}

std::string ValueOf(const spec::Message& message, const spec::FieldDescriptor& field) {
  const bool has_value = field.is_repeated() || field.has_default_value() ||
                         message.GetReflection()->HasField(message, &field);
  return has_value ? FieldToJson(message, field) : "null";
}

// What a job may change as it resumes cannot change its bits, and neither can its strategy.
void CompareFields(const std::string& parent, const spec::Message& a, const spec::Message& b,
                   std::vector<RunDifference::Field>& fields) {
  const spec::Reflection& reflection = *a.GetReflection();
  for (const spec::FieldDescriptor* field : spec::FieldsOf(*a.GetDescriptor())) {
    std::string path = spec::JoinPath(parent, field->json_name());
    if (spec::RuleOf(*field).may_change() || path == "spec.strategy") continue;
    const bool nested = field->message_type() != nullptr && !field->is_repeated();
    if (nested && (field->containing_oneof() == nullptr ||
                   (reflection.HasField(a, field) && reflection.HasField(b, field)))) {
      CompareFields(path, reflection.GetMessage(a, field), reflection.GetMessage(b, field), fields);
    } else if (ValueOf(a, *field) != ValueOf(b, *field)) {
      fields.push_back({std::move(path), ValueOf(a, *field), ValueOf(b, *field)});
    }
  }
}

// A built-in model's declaration only repeats its spec.
std::vector<std::string> ComparePrograms(const RunFiles& first, const RunFiles& second) {
  std::vector<std::string> lines;
  if (!first.begun() || !second.begun() || first.spec().has_model() || second.spec().has_model()) {
    return lines;
  }
  std::string declared = Difference(first.declaration(), second.declaration());
  if (!declared.empty()) lines.push_back(std::move(declared));
  const auto describe = [](const pb::Stage& stage) { return Describe(stage); };
  const auto [a, b] =
      std::ranges::mismatch(first.stages(), second.stages(), {}, describe, describe);
  if (a != first.stages().end() && b != second.stages().end()) {
    lines.push_back(
        fmt::format("after step {} comes {} against {}", a->step(), Describe(*a), Describe(*b)));
  }
  return lines;
}

absl::StatusOr<StoredWeights> LoadWeights(FileSystem& files, const std::string& root,
                                          std::optional<Step> step) {
  if (!step) {
    ASSIGN_OR_RETURN(auto file, files.Open(ModelPath(root), FileSystem::Mode::kRead));
    return ReadSafetensors(std::move(file));
  }
  const std::string path = CheckpointStore(files, CheckpointsPath(root)).PathOf(*step);
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(files, path));
  return checkpoint.weights();
}

}  // namespace

absl::StatusOr<RunDifference> CompareRuns(FileSystem& files, const std::string& first,
                                          const std::string& second) {
  ASSIGN_OR_RETURN(const RunFiles a, RunFiles::Read(files, first));
  ASSIGN_OR_RETURN(const RunFiles b, RunFiles::Read(files, second));
  RunDifference difference;
  CompareFields("spec", a.spec(), b.spec(), difference.fields);
  difference.programs = ComparePrograms(a, b);
  difference.asynchronous = IsAsynchronous(a.spec()) || IsAsynchronous(b.spec());

  // Before the ledgers, which may be long: a running job prunes its checkpoints.
  const bool models = a.succeeded() && b.succeeded();
  const auto common = std::ranges::find_first_of(a.checkpoints, b.checkpoints);
  if (!models && common != a.checkpoints.end()) difference.checkpoint = *common;
  if (models || difference.checkpoint) {
    ASSIGN_OR_RETURN(const StoredWeights in_a, LoadWeights(files, first, difference.checkpoint));
    ASSIGN_OR_RETURN(const StoredWeights in_b, LoadWeights(files, second, difference.checkpoint));
    ASSIGN_OR_RETURN(difference.weights, CompareWeights(in_a, in_b));
  }
  RETURN_IF_ERROR(CompareLedgers(*a.ledger, *b.ledger, difference));
  return difference;
}

}  // namespace paceline
