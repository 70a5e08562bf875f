#include "core/spec/job_rules.h"
#include "core/spec/json.h"
#include "core/spec/schema.h"
#include "fmt/core.h"

namespace paceline::spec {

void CheckAvailable(const pb::JobSpec& spec, Problems& problems) {
  const auto refuse_value = [&](std::string_view name, std::string_view available) {
    const std::string value = FieldToJson(spec, *FindField(*spec.GetDescriptor(), name));
    problems.Add(JoinPath("spec", name),
                 fmt::format("{} is not available in this version; use {}", value, available));
  };
  if (spec.mode() != pb::MODE_SYNC) refuse_value("mode", "sync");
  for (const char* path : {"spec.async", "spec.easgd", "spec.diloco"}) {
    if (problems.IsGiven(path)) {
      problems.Add(path, "is not available in this version, whose only mode is sync; remove it");
    }
  }
  if (problems.IsGiven("spec.profile")) {
    problems.Add("spec.profile",
                 "is not available in this version; steps.jsonl has the time of each step");
  }
}

}  // namespace paceline::spec
