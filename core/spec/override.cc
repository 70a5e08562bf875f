#include "core/spec/override.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/status_macros.h"
#include "core/spec/limits.h"
#include "core/spec/schema.h"
#include "core/spec/text.h"
#include "core/spec/value.h"
#include "fmt/core.h"

namespace paceline::spec {
namespace {

using Kind = Node::Kind;

// One step down a path: to a mapping's key, or to a list's item.
struct PathStep {
  std::string key;
  std::optional<size_t> index;
};

// Consumes the key that `path` starts with. A backslash makes the next character part of it.
std::string TakeKey(std::string_view& path) {
  std::string key;
  for (; !path.empty() && path.front() != '.' && path.front() != '['; path.remove_prefix(1)) {
    if (path.front() == '\\' && path.size() > 1) path.remove_prefix(1);
    key += path.front();
  }
  return key;
}

// Consumes the "[n]" that `path` starts with, if it does.
std::optional<size_t> TakeIndex(std::string_view& path) {
  const size_t close = path.find(']');
  if (!path.starts_with('[') || close == std::string_view::npos) return std::nullopt;
  size_t index = 0;
  const auto [stop, error] = std::from_chars(path.data() + 1, path.data() + close, index);
  if (error != std::errc() || stop != path.data() + close) return std::nullopt;
  path.remove_prefix(close + 1);
  return index;
}

absl::StatusOr<std::vector<PathStep>> ParsePath(std::string_view path) {
  std::vector<PathStep> segments;
  while (std::ssize(segments) < kMaxSpecDepth) {
    std::string key = TakeKey(path);
    if (key.empty() || !IsUtf8(key)) break;
    segments.push_back({std::move(key)});
    while (const std::optional<size_t> index = TakeIndex(path)) segments.push_back({"", index});
    if (path.empty() && std::ssize(segments) <= kMaxSpecDepth) return segments;
    if (!path.starts_with('.')) break;
    path.remove_prefix(1);
  }
  return absl::InvalidArgumentError("expected a path such as spec.model.mlp.hidden[0]");
}

// Whether a job may have only one of two fields of the same message.
bool AreRivals(const FieldDescriptor& a, const FieldDescriptor* b) {
  if (b == nullptr || b == &a) return false;
  const auto is_length = [](const FieldDescriptor& field) {
    return field.containing_type() == pb::JobSpec::descriptor() &&
           (field.name() == "epochs" || field.name() == "steps");
  };
  return (is_length(a) && is_length(*b)) ||
         (a.containing_oneof() != nullptr && a.containing_oneof() == b->containing_oneof());
}

class Editor {
 public:
  Editor(NodePtr value, Origin origin) : value_(std::move(value)), origin_(origin) {}

  // A copy of `node`, which lies at `path`, with the value put at `rest` below it. `type` is its
  // message type, if it has one.
  absl::StatusOr<NodePtr> Edit(const NodePtr& node, const Descriptor* type, const std::string& path,
                               std::span<const PathStep> rest) const {
    if (rest.empty()) return value_;
    const PathStep& segment = rest.front();
    const Kind kind = segment.index ? Kind::kList : Kind::kMapping;
    if (node->kind != kind && node->kind != Kind::kNull) {
      return absl::InvalidArgumentError(
          fmt::format("{}: {}", path, Mismatch(segment.index ? "a list" : "a mapping", *node)));
    }
    Node copy{kind, "", node->children};
    std::vector<Child>& children = copy.children;
    const FieldDescriptor* field = type != nullptr ? FindField(*type, segment.key) : nullptr;
    if (field != nullptr && !removes()) {
      std::erase_if(children, [&](const Child& child) {
        return AreRivals(*field, FindField(*type, child.key));
      });
    }

    if (segment.index > children.size()) {
      return absl::InvalidArgumentError(
          fmt::format("{}: the next free index is {}", path, children.size()));
    }
    auto child = segment.index ? children.begin() + static_cast<ptrdiff_t>(*segment.index)
                               : std::ranges::find(children, segment.key, &Child::key);
    if (child == children.end()) {
      // There is nothing to remove. A misspelt name still goes in, for Bind to report.
      if (removes() && !IsMisspelt(type, rest)) return node;
      child = children.insert(child, {segment.key, origin_, std::make_shared<Node>()});
    } else if (rest.size() == 1 && removes()) {
      children.erase(child);
      return std::make_shared<const Node>(std::move(copy));
    }
    if (rest.size() == 1) child->origin = origin_;
    const std::string child_path =
        segment.index ? fmt::format("{}[{}]", path, *segment.index) : JoinPath(path, segment.key);
    ASSIGN_OR_RETURN(child->value,
                     Edit(child->value, TypeAt(type, segment), child_path, rest.subspan(1)));
    return std::make_shared<const Node>(std::move(copy));
  }

 private:
  bool removes() const { return value_->kind == Kind::kNull; }

  // The message type one segment down, or nullptr where keys are free or there are none.
  static const Descriptor* TypeAt(const Descriptor* type, const PathStep& segment) {
    if (type == nullptr || segment.index) return type;
    const FieldDescriptor* field = FindField(*type, segment.key);
    if (field == nullptr || field->is_map()) return nullptr;
    const Descriptor* nested = field->message_type();
    return nested != nullptr && nested->file() == type->file() ? nested : nullptr;
  }

  static bool IsMisspelt(const Descriptor* type, std::span<const PathStep> path) {
    for (const PathStep& segment : path) {
      if (type != nullptr && !segment.index && !FindField(*type, segment.key)) return true;
      type = TypeAt(type, segment);
    }
    return false;
  }

  NodePtr value_;
  Origin origin_;
};

}  // namespace

NodePtr ApplyOverride(const NodePtr& job, const Override& change, int source, Problems& problems) {
  const Origin origin{source};
  const auto fail = [&](const absl::Status& status) {
    problems.Add(origin, "", std::string(status.message()));
    problems.MarkUnreadable(change.path);
    return job;
  };
  const absl::StatusOr<std::vector<PathStep>> path = ParsePath(change.path);
  if (!path.ok()) return fail(path.status());
  // Most likely an unset shell variable, which must not quietly bring back a default.
  if (change.value.find_first_not_of(" \t\r\n") == std::string::npos) {
    return fail(absl::InvalidArgumentError(
        "the value is missing; null removes a field, and {} gives a mapping's defaults"));
  }
  const NodePtr value = ParseYaml(change.value, source, static_cast<int>(path->size()), problems);
  if (value == nullptr) {
    problems.MarkUnreadable(change.path);
    return job;
  }
  const absl::StatusOr<NodePtr> edited =
      Editor(value, origin).Edit(job, pb::TrainingJob::descriptor(), "", *path);
  return edited.ok() ? *edited : fail(edited.status());
}

}  // namespace paceline::spec
