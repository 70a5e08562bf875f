#include "core/spec/yaml.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/spec/limits.h"
#include "core/spec/text.h"
#include "fmt/core.h"
#include "yaml-cpp/eventhandler.h"
#include "yaml-cpp/exceptions.h"
#include "yaml-cpp/parser.h"

namespace paceline::spec {
namespace {

using Kind = Node::Kind;

// Throwing is the only way to stop yaml-cpp's parser. ParseYamlDocuments catches it.
[[noreturn]] void Refuse(const YAML::Mark& mark, const std::string& message) {
  throw YAML::Exception(mark, message);
}

// A finished node, with the size and height that it would have with its aliases written out.
struct Subtree {
  NodePtr node;
  size_t bytes = 1;
  int height = 0;
};

// Builds the tree from the parser's events. YAML::Node is no use here: it allows cycles, and finds
// a key in linear time.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(int source, int depth) : source_(source), depth_(depth) {}

  const std::vector<Child>& documents() const { return documents_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // yaml-cpp reports empty documents for ever at a token that it cannot place, such as ",".
    if (std::exchange(document_start_, mark.pos) == mark.pos) Refuse(mark, "this is not YAML");
    anchors_.clear();
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Attach(mark, anchor, {std::make_shared<Node>()});
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    CheckTag(mark, tag);
    if (!IsUtf8(text)) Refuse(mark, Quote(text) + " is not UTF-8; save the file as UTF-8");
    const Kind kind = tag == "!" || tag.ends_with(":str") ? Kind::kString : Kind::kPlain;
    Attach(mark, anchor, {std::make_shared<Node>(Node{kind, text}), text.size() + 1});
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto target = anchors_.find(anchor);
    if (target == anchors_.end()) Refuse(mark, "an alias is inside the value that it stands for");
    alias_bytes_ += target->second.bytes;
    if (alias_bytes_ > kMaxSpecBytes) {
      Refuse(mark, fmt::format("aliases expand to more than {} bytes", kMaxSpecBytes));
    }
    CheckDepth(mark, target->second.height);
    Attach(mark, YAML::NullAnchor, target->second);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(mark, tag, anchor, Kind::kList);
  }
  void OnSequenceEnd() override { Close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(mark, tag, anchor, Kind::kMapping);
  }
  void OnMapEnd() override { Close(); }

 private:
  // A list or mapping whose end has not come yet.
  struct Frame {
    YAML::Mark mark;
    YAML::anchor_t anchor;
    Node node;
    size_t bytes = 1;
    int height = 1;
    NodePtr key;  // Waiting for its value.
    YAML::Mark key_mark;
    std::vector<NodePtr> merged;
  };

  static void CheckTag(const YAML::Mark& mark, const std::string& tag) {
    if (tag.size() <= 1) return;  // "?" and "!" stand for no tag.
    for (const char* type : {"str", "int", "float", "bool", "seq", "map"}) {
      if (tag == fmt::format("tag:yaml.org,2002:{}", type)) return;
    }
    Refuse(mark, fmt::format("the tag {} is unknown; quote text that starts with !", Quote(tag)));
  }

  void CheckDepth(const YAML::Mark& mark, int height) const {
    if (depth_ + std::ssize(open_) + height > kMaxSpecDepth) {
      Refuse(mark, fmt::format("values are nested more than {} deep", kMaxSpecDepth));
    }
  }

  void Open(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor, Kind kind) {
    CheckTag(mark, tag);
    CheckDepth(mark, 1);
    open_.push_back({mark, anchor, Node{kind}});
  }

  void Close() {
    Frame frame = std::move(open_.back());
    open_.pop_back();
    if (!frame.merged.empty()) Merge(frame.merged, frame.node);
    Attach(frame.mark, frame.anchor,
           {std::make_shared<Node>(std::move(frame.node)), frame.bytes, frame.height});
  }

  // A mapping's own keys win over merged ones, and earlier merged mappings over later ones.
  static void Merge(const std::vector<NodePtr>& mappings, Node& into) {
    std::set<std::string> taken;
    for (const Child& child : into.children) taken.insert(child.key);
    for (const NodePtr& mapping : mappings) {
      for (const Child& child : mapping->children) {
        if (!taken.contains(child.key)) into.children.push_back(child);
      }
      // Only now, so that a key that one mapping holds twice is still seen as a duplicate.
      for (const Child& child : mapping->children) taken.insert(child.key);
    }
  }

  void Attach(const YAML::Mark& mark, YAML::anchor_t anchor, const Subtree& subtree) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = subtree;
    if (open_.empty()) {
      if (subtree.node->kind != Kind::kNull) {
        documents_.push_back({"", {source_, mark.line + 1}, subtree.node});
      }
      return;
    }
    Frame& parent = open_.back();
    parent.bytes += subtree.bytes;
    parent.height = std::max(parent.height, subtree.height + 1);
    if (parent.node.kind == Kind::kList) {
      parent.node.children.push_back({"", {source_, mark.line + 1}, subtree.node});
    } else if (parent.key == nullptr) {
      if (!subtree.node->IsScalar()) Refuse(mark, "expected a field's name");
      parent.key = subtree.node;
      parent.key_mark = mark;
    } else {
      AddEntry(*std::exchange(parent.key, nullptr), subtree.node, parent);
    }
  }

  void AddEntry(const Node& key, const NodePtr& value, Frame& mapping) const {
    if (key.kind != Kind::kPlain || key.text != "<<") {
      mapping.node.children.push_back({key.text, {source_, mapping.key_mark.line + 1}, value});
      return;
    }
    const auto merge = [&](const NodePtr& node) {
      if (node->kind != Kind::kMapping) {
        Refuse(mapping.key_mark, "<< takes a mapping or a list of mappings");
      }
      mapping.merged.push_back(node);
    };
    if (value->kind != Kind::kList) return merge(value);
    for (const Child& item : value->children) merge(item.value);
  }

  const int source_;
  const int depth_;
  std::vector<Child> documents_;
  std::vector<Frame> open_;
  std::map<YAML::anchor_t, Subtree> anchors_;
  size_t alias_bytes_ = 0;
  int document_start_ = -1;
};

// yaml-cpp gives some control characters meanings of its own, such as the end of the input.
void CheckCharacters(std::string_view text) {
  YAML::Mark mark;
  for (const char c : text) {
    if (c == '\n') {
      ++mark.line;
    } else if (static_cast<unsigned char>(c) < 0x20 && c != '\t') {
      Refuse(mark, fmt::format("found the control character {}; save the file as UTF-8 text",
                               Excerpt({&c, 1})));
    }
  }
}

// Steers `original` around the faults of yaml-cpp, keeping its meaning and its lines.
std::string ForYamlCpp(const std::string& original) {
  // It takes a tab that starts an empty line or a comment for indentation. Such a line cannot be
  // part of a block scalar, whose lines start with a space.
  std::vector<std::string> lines = absl::StrSplit(original, '\n');
  for (std::string& line : lines) {
    const size_t content = line.find_first_not_of(" \t");
    if (line.starts_with('\t') && (content == line.npos || line[content] == '#')) {
      line.erase(0, content);
    }
  }
  std::string text = absl::StrJoin(lines, "\n");
  // It refuses the surrogate pairs that JSON writers escape emoji as. In JSON, every backslash
  // starts an escape.
  const size_t start = text.find_first_not_of("{ \t\n");
  if (text.find('{') < start && start != std::string::npos && text[start] == '"') {
    text = JoinSurrogateEscapes(text);
  }
  // It lets an unclosed quote swallow the rest of the text if that ends in an empty line.
  const size_t last = text.find_last_not_of(" \t");
  if (last != std::string::npos && text[last] == '\n') text.replace(last + 1, text.npos, "#");
  return text;
}

std::string Explain(const YAML::ParserException& error, const std::string& text) {
  if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) return "a quote is never closed";
  if (error.msg == YAML::ErrorMsg::END_OF_SEQ_FLOW) return "expected a comma or a closing ]";
  if (error.msg == YAML::ErrorMsg::END_OF_MAP_FLOW) return "expected a comma or a closing }";
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  const std::string& line = lines[std::clamp<ptrdiff_t>(error.mark.line, 0, std::ssize(lines) - 1)];
  if (const size_t start = line.find_first_not_of(' '); start != line.npos && line[start] == '\t') {
    return "YAML is indented with spaces, not tabs";
  }
  if (line.starts_with("```")) return "remove the Markdown fence around the job";
  if (text.starts_with("//")) return "a comment starts with #, not with the // of line 1";
  if (const size_t at = text.find(":\u00a0"); at != text.npos) {
    return fmt::format("a no-break space follows the colon on line {}; use a plain space",
                       std::ranges::count(text.substr(0, at), '\n') + 1);
  }
  if (error.msg == YAML::ErrorMsg::MAP_VALUE || error.msg == YAML::ErrorMsg::END_OF_MAP) {
    return "check the indentation up to here, and that each name is followed by \": \"";
  }
  return fmt::format("{} in {}", Excerpt(error.msg), Quote(line));
}

}  // namespace

std::optional<std::vector<Child>> ParseYamlDocuments(std::string_view bytes, int source, int depth,
                                                     Problems& problems) {
  if (bytes.size() > kMaxSpecBytes) {
    problems.Add({source, 1}, "", fmt::format("a job may have at most {} bytes", kMaxSpecBytes));
    return std::nullopt;
  }
  const absl::StatusOr<std::string> text = DecodeText(bytes);
  if (!text.ok()) {
    problems.Add({source, 1}, "", std::string(text.status().message()));
    return std::nullopt;
  }
  try {
    CheckCharacters(*text);
    // The mark keeps yaml-cpp from guessing an encoding.
    std::istringstream stream("\xEF\xBB\xBF" + ForYamlCpp(*text));
    YAML::Parser parser(stream);
    TreeBuilder builder(source, depth);
    while (parser.HandleNextDocument(builder)) {
    }
    return builder.documents();
  } catch (const YAML::ParserException& error) {
    problems.Add({source, std::max(error.mark.line, 0) + 1}, "",
                 "invalid YAML: " + Explain(error, *text));
  } catch (const YAML::Exception& error) {
    problems.Add({source, error.mark.line + 1}, "", error.msg);
  }
  return std::nullopt;
}

NodePtr ParseYaml(std::string_view bytes, int source, int depth, Problems& problems) {
  const auto documents = ParseYamlDocuments(bytes, source, depth, problems);
  if (!documents) return nullptr;
  if (documents->size() > 1) {
    problems.Add((*documents)[1].origin, "", "a second YAML document starts here; give only one");
    return nullptr;
  }
  return documents->empty() ? std::make_shared<Node>() : documents->front().value;
}

}  // namespace paceline::spec
