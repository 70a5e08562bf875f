#include "core/spec/job_spec.h"
#include "core/spec/json.h"
#include "fuzz/fuzz.h"

namespace paceline {

void Fuzz(std::string_view input) {
  const absl::StatusOr<pb::TrainingJob> job = ReadJob(input, "input");
  if (!job.ok()) return;
  // The launcher hands the job to the coordinator this way.
  const absl::StatusOr<pb::TrainingJob> again = ReadJob(ToJson(*job), "json");
  Expect(again.ok() && ToJson(*again) == ToJson(*job), "a job reads back from its JSON");
  Expect(Resume(Resolve(job->spec()), job->spec()).ok(), "a job resumes itself");
}

}  // namespace paceline
