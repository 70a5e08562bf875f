#include "cli/launcher/footprint.h"

#include <system_error>

#include "cli/launcher/fleet.h"
#include "core/spec/limits.h"

namespace paceline {

namespace fs = std::filesystem;

Footprint::Footprint(LockedDirectory& out) : out_(out), logs_(LogsPath(out.lasting_root())) {
  std::error_code ignored;
  for (const auto path_of : {SpecPath, SecretPath, ProcessesPath}) {
    const std::string path = path_of(out.root());
    File& file = files_[path];
    if (auto text = ReadFile(out, path, kMaxSpecBytes); text.ok()) file.text = *std::move(text);
    file.permissions = static_cast<mode_t>(fs::status(path, ignored).permissions());
  }
  if (!fs::exists(logs_, ignored)) return;
  log_bytes_.emplace();
  for (const fs::directory_entry& log : fs::directory_iterator(logs_, ignored)) {
    log_bytes_->emplace(log.path(), log.file_size(ignored));
  }
}

void Footprint::Erase() const {
  for (const auto& [path, file] : files_) {
    (file.text ? out_.Publish(path, *file.text, file.permissions) : out_.Remove(path))
        .IgnoreError();
  }
  std::error_code ignored;
  for (const fs::directory_entry& log : fs::directory_iterator(logs_, ignored)) {
    if (log_bytes_ && log_bytes_->contains(log.path())) {
      fs::resize_file(log.path(), log_bytes_->at(log.path()), ignored);
    } else {
      fs::remove(log.path(), ignored);
    }
  }
  if (!log_bytes_) fs::remove(logs_, ignored);
}

}  // namespace paceline
