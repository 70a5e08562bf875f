#include "operator/upload/folder.h"

#include <fmt/core.h>

#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/spec/limits.h"
#include "core/spec/text.h"
#include "io/posix/disk.h"
#include "operator/upload/ignore_rules.h"

namespace paceline::kube {
namespace {

namespace fs = std::filesystem;

// Throws fs::filesystem_error.
class FolderWalk {
 public:
  explicit FolderWalk(fs::path skipped) : skipped_(std::move(skipped)) {}

  // Takes the rules that the folder's repository has above it.
  absl::Status Approach(const fs::path& folder) {
    fs::path above = folder;
    while (!fs::exists(above / ".git") && above.has_relative_path()) above = above.parent_path();
    if (!fs::exists(above / ".git")) return absl::OkStatus();
    RETURN_IF_ERROR(AddRules(above / ".git/info/exclude"));
    if (above == folder) return absl::OkStatus();
    for (const fs::path& segment : folder.lexically_relative(above)) {
      RETURN_IF_ERROR(AddRules(above / ".gitignore"));
      segments_.push_back(segment);
      above /= segment;
    }
    return absl::OkStatus();
  }

  absl::Status Enter(const fs::path& folder, const std::string& prefix) {
    RETURN_IF_ERROR(AddRules(folder / ".gitignore"));
    for (const fs::directory_entry& each : fs::directory_iterator(folder)) {
      const std::string name = each.path().filename();
      const fs::file_status status = each.symlink_status();
      segments_.push_back(name);
      if (name != ".git" && each.path() != skipped_ &&
          !rules_.Ignores(segments_, fs::is_directory(status))) {
        RETURN_IF_ERROR(Take(each.path(), status, prefix + name));
      }
      segments_.pop_back();
    }
    return absl::OkStatus();
  }

  FolderEntries& entries() { return entries_; }

 private:
  absl::Status Take(const fs::path& path, fs::file_status status, const std::string& name) {
    using Kind = FolderEntry::Kind;
    if (fs::is_symlink(status)) {
      entries_[name] = {.kind = Kind::kLink, .source = path, .link_target = fs::read_symlink(path)};
    } else if (fs::is_regular_file(status)) {
      const bool executable = (status.permissions() & fs::perms::owner_exec) != fs::perms::none;
      entries_[name] = {.source = path, .bytes = fs::file_size(path), .executable = executable};
    } else if (fs::is_directory(status)) {
      entries_[name] = {.kind = Kind::kFolder, .source = path};
      return Enter(path, name + "/");
    }
    return absl::OkStatus();
  }

  // PowerShell writes UTF-16. Git would ignore nothing then, but a secret is better left out.
  absl::Status AddRules(const fs::path& file) {
    std::error_code absent;
    if (!fs::is_regular_file(file, absent)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string bytes, ReadInput(file, kMaxSpecBytes));
    const absl::StatusOr<std::string> text = spec::DecodeText(bytes);
    if (!text.ok()) {
      return absl::InvalidArgumentError(
          fmt::format("{}: {}", file.string(), std::string(text.status().message())));
    }
    rules_.Add(*text, segments_);
    return absl::OkStatus();
  }

  fs::path skipped_;
  IgnoreRules rules_;
  std::vector<std::string> segments_;  // From the repository's root, or else the folder.
  FolderEntries entries_;
};

}  // namespace

absl::StatusOr<FolderEntries> ListFolder(const fs::path& folder, const fs::path& skipped) {
  try {
    const fs::path root = fs::canonical(folder);
    // The "." leaves no slash at the end of a path that exists.
    FolderWalk walk(skipped.empty() ? skipped : fs::weakly_canonical(fs::absolute(skipped) / "."));
    RETURN_IF_ERROR(walk.Approach(root));
    RETURN_IF_ERROR(walk.Enter(root, ""));
    return std::move(walk.entries());
  } catch (const fs::filesystem_error& error) {
    return absl::InvalidArgumentError(
        fmt::format("cannot upload {}: {}", error.path1().string(), error.code().message()));
  }
}

}  // namespace paceline::kube
