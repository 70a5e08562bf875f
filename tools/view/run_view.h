// What the live page and the report show of a job's past, read from its directory while the job may
// be writing there. Memory is bounded however long the run is. A damaged file is named, and what
// can be read of it is kept. One thread at a time may use it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/checkpoint/file_system.h"
#include "tools/view/history.h"
#include "tools/view/recent_events.h"
#include "tools/view/tail.h"

namespace paceline {

class RunView {
 public:
  RunView(FileSystem& files, const std::string& root);

  // Reads a bounded part of what is new, and takes back what a rollback has cut. Returns whether
  // there is more to read.
  bool Advance();

  [[nodiscard]] const History& history() const { return history_; }
  [[nodiscard]] const RecentEvents& events() const { return recent_; }
  // The share of the ledger that has been read. It is 1 unless Advance() has more to do.
  [[nodiscard]] double share_read() const { return share_read_; }
  // A sentence for each damaged file.
  [[nodiscard]] std::vector<std::string> Damage() const;

 private:
  struct Source {
    std::string path;
    Tail tail;
    absl::Status opened;
  };

  // Null if it cannot be opened. A file that is missing has yet to be written.
  std::unique_ptr<File> Open(Source& source);
  bool AdvanceLedger();
  bool AdvanceEvents();
  absl::Status TakeStep(std::string_view line);
  absl::Status TakeEvent(std::string_view line);

  FileSystem& files_;
  Source ledger_;
  Source events_;
  History history_;
  RecentEvents recent_;
  double share_read_ = 1;
};

}  // namespace paceline
