#include "tools/view/tail.h"

#include <fmt/core.h>

#include "core/checkpoint/ledger_reader.h"

namespace paceline {
namespace {

constexpr size_t kBatchBytes = 1 << 20;

size_t HashOfLine(std::string_view line) { return std::hash<std::string_view>()(line); }

}  // namespace

bool LineMark::StandsIn(File& file) const {
  if (end == 0) return true;
  const absl::StatusOr<std::string> line = ReadText(file, begin, end - begin);
  return line.ok() && HashOfLine(*line) == hash;
}

bool Tail::Advance(File& file, const Consumer& consume) {
  std::string batch;
  obstacle_ = absl::OkStatus();
  for (LineReader reader(file, mark_.end); batch.size() < kBatchBytes;) {
    const auto line = reader.Next();
    obstacle_ = line.status();
    if (!line.ok() || !*line) break;
    batch.append(**line).push_back('\n');
  }
  if (batch.empty()) return false;
  // A cut in mid-read could have joined old lines to new ones. Then a second read differs.
  const absl::StatusOr<std::string> again = ReadText(file, mark_.end, batch.size());
  if (!again.ok() || *again != batch || !mark_.StandsIn(file)) {
    obstacle_ = absl::OkStatus();
    return true;
  }

  for (std::string_view rest = batch; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n') + 1);
    rest.remove_prefix(line.size());
    mark_ = {mark_.end, mark_.end + line.size(), HashOfLine(line), mark_.lines + 1, mark_.damaged};
    const absl::Status taken = consume(line.substr(0, line.size() - 1));
    if (!taken.ok() && mark_.damaged++ == 0) {
      first_damage_ = fmt::format("line {}: {}", mark_.lines, std::string(taken.message()));
    }
  }
  return batch.size() >= kBatchBytes;
}

std::string Tail::Damage(const std::string& path) const {
  std::string damage;
  if (mark_.damaged > 0) damage = fmt::format("{} is damaged at {}", path, first_damage_);
  if (mark_.damaged > 1) damage += fmt::format(" ({} lines in all)", mark_.damaged);
  if (obstacle_.ok()) return damage;
  return fmt::format("{} cannot be read from line {} on: {}",
                     damage.empty() ? path : damage + ", and", mark_.lines + 1,
                     std::string(obstacle_.message()));
}

}  // namespace paceline
