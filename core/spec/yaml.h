// A YAML document as an immutable tree of untyped scalars.
//
// Aliases and merge keys are resolved. A tree is at most kMaxSpecDepth deep, and its aliases stand
// for at most kMaxSpecBytes, so it may be walked recursively and in full. Its text is valid UTF-8.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/spec/problems.h"

namespace paceline::spec {

struct Node;
// An alias shares its anchor's node.
using NodePtr = std::shared_ptr<const Node>;

// An entry of a mapping or, with no key, an item of a list.
struct Child {
  std::string key;
  Origin origin;
  NodePtr value;
};

struct Node {
  enum class Kind {
    kNull,
    kPlain,   // A scalar whose type is left to the field that it is for.
    kString,  // A scalar that is quoted, a block, or tagged as a string.
    kList,
    kMapping,
  };

  bool IsScalar() const { return kind == Kind::kPlain || kind == Kind::kString; }

  Kind kind = Kind::kNull;
  std::string text;
  std::vector<Child> children;  // As written, duplicate keys included.
};

// Parses the bytes of the given source (see Origin), for a place `depth` levels into a job, and
// leaves out empty documents. Text that cannot be parsed gives a problem and nothing.
std::optional<std::vector<Child>> ParseYamlDocuments(std::string_view bytes, int source, int depth,
                                                     Problems& problems);

// The same for text of one document. None gives a null node, and a problem gives nullptr.
NodePtr ParseYaml(std::string_view bytes, int source, int depth, Problems& problems);

}  // namespace paceline::spec
