// Finds the job among a file's Kubernetes objects, so that what `kubectl apply` takes and what
// `kubectl get` prints are job files too.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/spec/problems.h"
#include "core/spec/yaml.h"

namespace paceline::spec {

// Where `kubectl apply` keeps the text that it was given.
inline constexpr const char* kLastAppliedAnnotation =
    "kubectl.kubernetes.io/last-applied-configuration";

struct FoundJob {
  // A mapping, without the status and the metadata that a cluster adds. Null after a problem.
  NodePtr job;
  // The file's other objects, such as "PersistentVolumeClaim/data".
  std::vector<std::string> others;
};

// Each document is an object or a list of objects, and exactly one object must be a job. Whatever
// is not plainly some other object counts as a job, so that no part of one is ever passed over.
FoundJob FindJob(std::span<const Child> documents, Problems& problems);

}  // namespace paceline::spec
