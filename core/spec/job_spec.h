// Reads, checks and compares jobs. Text in, message out: nothing here does I/O or keeps state, so
// any thread may call it. Every error is InvalidArgument unless stated.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"

namespace paceline {

// `--set spec.steps=300`. The value is YAML, and `null` removes the field.
struct Override {
  std::string path;
  std::string value;
};

// Splits `path=value`. Whether the field exists and takes the value is for ReadJob to say.
absl::StatusOr<Override> ParseOverride(std::string_view text);

struct JobFile {
  pb::TrainingJob job;
  // The Kubernetes objects beside it, such as "PersistentVolumeClaim/data".
  std::vector<std::string> other_objects;
};

// Reads YAML or JSON, applies the overrides in order, and validates the result. The error lists all
// problems, one a line, as `<source>:<line>: spec.optimizer.adam.lr: ...`; those of an override
// start with its `--set` instead. Fields that were left out stay unset.
absl::StatusOr<JobFile> ReadJobFile(std::string_view text, std::string_view source,
                                    std::span<const Override> overrides = {});
// The same, for the job alone.
absl::StatusOr<pb::TrainingJob> ReadJob(std::string_view text, std::string_view source,
                                        std::span<const Override> overrides = {});

// How many servers the job runs: none for all-reduce, which is what `auto` means without any.
uint32_t ServerCount(const pb::JobSpec& spec);

// Writes out every default of a valid spec that may never change afterwards, so that neither other
// replicas nor a release with other defaults can turn a recorded job into a different one. With
// servers, `strategy: auto` stays until the model is known.
pb::JobSpec Resolve(pb::JobSpec spec);

// The resolved spec to run, if `requested` is the same job as the resolved spec `recorded`: they
// differ only in fields marked `may_change`. A default written out equals one left out, and
// `microBatches`, `strategy`, `easgd.movingRate`, `data.csv.readerVersion` and `scriptRules`, if
// left out, are taken from `recorded`. Otherwise the error is FailedPrecondition, and names every
// differing field with both values.
absl::StatusOr<pb::JobSpec> Resume(pb::JobSpec recorded, const pb::JobSpec& requested);

// Of two resolved specs, the fields that cannot change and differ, as "spec.seed: was 1, is now 2".
std::vector<std::string> Differences(const pb::JobSpec& was, const pb::JobSpec& now);

// A built-in model's length as its trainers count steps: `steps`, or the steps of `epochs`, each of
// which ends with a short batch if need be.
uint64_t TotalSteps(const pb::JobSpec& spec, uint64_t data_size);

}  // namespace paceline
