#include "core/spec/objects.h"

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <string_view>

#include "core/spec/text.h"
#include "core/spec/value.h"
#include "fmt/format.h"

namespace paceline::spec {
namespace {

constexpr std::string_view kWholeJob = "a job with apiVersion, kind, metadata and spec";

// The value of a mapping's key, or a null node.
const Node& ValueAt(const Node& node, std::string_view key) {
  static const Node kNothing;
  const auto entry = std::ranges::find(node.children, key, &Child::key);
  return entry == node.children.end() ? kNothing : *entry->value;
}

// Known by its items, as in Kubernetes. What `paceline list --json` prints has no kind.
bool IsListOfObjects(const Node& object) {
  return ValueAt(object, "items").kind == Node::Kind::kList &&
         ValueAt(object, "spec").kind == Node::Kind::kNull;
}

void CollectObjects(std::span<const Child> documents, std::vector<Child>& objects) {
  for (const Child& document : documents) {
    if (!IsListOfObjects(*document.value)) {
      objects.push_back(document);
      continue;
    }
    for (const Child& entry : document.value->children) {
      if (entry.key == "items") CollectObjects(entry.value->children, objects);
    }
  }
}

bool IsOtherObject(const Node& object) {
  const std::string& version = ValueAt(object, "apiVersion").text;
  const std::string& kind = ValueAt(object, "kind").text;
  return !version.empty() && !kind.empty() && !version.starts_with("paceline.dev/") &&
         kind != "TrainingJob";
}

std::string NameOf(const Node& object) {
  const std::string& name = ValueAt(ValueAt(object, "metadata"), "name").text;
  return Excerpt(ValueAt(object, "kind").text + (name.empty() ? "" : "/") + name);
}

// A copy of `node` that lacks those keys of the mapping at `path`.
NodePtr Without(const NodePtr& node, std::span<const std::string_view> path,
                std::initializer_list<std::string_view> keys) {
  Node copy = *node;
  if (path.empty()) {
    std::erase_if(copy.children,
                  [&](const Child& entry) { return std::ranges::count(keys, entry.key) > 0; });
  }
  for (Child& entry : copy.children) {
    if (!path.empty() && entry.key == path.front()) {
      entry.value = Without(entry.value, path.subspan(1), keys);
    }
  }
  return std::make_shared<const Node>(std::move(copy));
}

NodePtr WithoutWhatAClusterAdds(NodePtr job) {
  constexpr std::string_view kAnnotations[] = {"metadata", "annotations"};
  job = Without(job, {}, {"status"});
  job = Without(job, std::span(kAnnotations).first(1),
                {"creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp",
                 "finalizers", "generateName", "generation", "managedFields", "ownerReferences",
                 "resourceVersion", "selfLink", "uid"});
  return Without(job, kAnnotations, {kLastAppliedAnnotation});
}

// Why a file with these two is refused.
void ReportSecondJob(const Child& first, const Child& second, Problems& problems) {
  for (const Child* object : {&first, &second}) {
    if (ValueAt(*object->value, "kind").IsScalar()) continue;
    return problems.Add(object->origin, "",
                        "this has no kind, so it is neither the job nor another Kubernetes "
                        "object; remove it, or the --- that parts it from the job");
  }
  problems.Add(second.origin, "",
               fmt::format("{} is a second job, after {} on line {}; a file holds one job",
                           NameOf(*second.value), NameOf(*first.value), first.origin.line));
}

}  // namespace

FoundJob FindJob(std::span<const Child> documents, Problems& problems) {
  std::vector<Child> objects;
  CollectObjects(documents, objects);
  FoundJob found;
  std::vector<Child> jobs;
  for (const Child& object : objects) {
    IsOtherObject(*object.value) ? found.others.push_back(NameOf(*object.value))
                                 : jobs.push_back(object);
  }

  if (objects.empty()) {
    problems.Add("", fmt::format("{}: the {} is empty", Mismatch(kWholeJob, Node()),
                                 documents.empty() ? "file" : "list"));
  } else if (jobs.empty()) {
    problems.Add("", fmt::format("expected a TrainingJob, found only {}",
                                 Excerpt(fmt::format("{}", fmt::join(found.others, ", ")))));
  } else if (jobs.size() > 1) {
    ReportSecondJob(jobs[0], jobs[1], problems);
  } else if (jobs[0].value->kind != Node::Kind::kMapping) {
    problems.Add(jobs[0].origin, "", Mismatch(kWholeJob, *jobs[0].value));
  } else {
    problems.MarkGiven("", jobs[0].origin);
    found.job = WithoutWhatAClusterAdds(jobs[0].value);
  }
  return found;
}

}  // namespace paceline::spec
