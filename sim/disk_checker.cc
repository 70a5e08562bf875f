#include "sim/disk_checker.h"

#include <fmt/format.h>
#include <google/protobuf/util/json_util.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/checkpoint/import.h"
#include "core/checkpoint/job_directory.h"
#include "core/checkpoint/ledger_reader.h"
#include "core/model/carried.h"
#include "core/model/declaration.h"
#include "core/spec/json.h"

namespace paceline::sim {
namespace {

std::string LedgerPath() { return std::string(kRoot) + "/steps.jsonl"; }

std::string Sha256(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

// The lines of a ledger, which is checked against the plain loop as it grows.
struct SkipCounts {
  uint64_t steps = 0;
  uint64_t skipped = 0;
  uint64_t nonfinite_local_steps = 0;
};

SkipCounts CountSkips(std::string_view ledger) {
  SkipCounts counts;
  for (size_t end = 0; (end = ledger.find('\n')) != std::string_view::npos; ++counts.steps) {
    const pb::StepRecord record = ParseStepRecord(ledger.substr(0, end)).value();
    counts.skipped += record.skipped() ? 1 : 0;
    counts.nonfinite_local_steps += record.nonfinite_local().steps_size();
    ledger.remove_prefix(end + 1);
  }
  return counts;
}

bool Carries(const Checkpoint& checkpoint, const std::vector<std::string>& states) {
  const CarriedSizes& sizes = checkpoint.manifest().carried_bytes();
  if (sizes.empty()) return std::ranges::all_of(states, &std::string::empty);
  std::string expected;
  for (const std::string& state : states) expected += state + std::string(-state.size() % 4, '\0');
  std::string stored(expected.size(), '\0');
  return std::ranges::equal(sizes, states, {}, {}, &std::string::size) &&
         checkpoint
             .Read(kCarriedArray, {0, stored.size() / 4}, std::as_writable_bytes(std::span(stored)))
             .ok() &&
         stored == expected;
}

bool HasTablesAndOwnState(const Checkpoint& checkpoint, const Reference::StepResult& truth) {
  return std::ranges::all_of(checkpoint.contents(), [&](const Array& array) {
    if (array.number < kOwnStateArray) return true;
    std::vector<std::byte> bytes(array.floats.bytes());
    if (!checkpoint.InOrder(array.number)->Read(0, bytes).ok()) return false;
    if (array.number > kOwnStateArray) {
      return Hash(bytes) == truth.sections.at(array.number - kFirstSectionArray);
    }
    return Hash(std::span(bytes).first(checkpoint.manifest().own_state_bytes())) == truth.own_state;
  });
}

// What the model's file should have under each name.
std::map<std::string, std::string> Exported(const Job& job, const Reference& reference) {
  const auto text = [](const auto& numbers) {
    const std::span bytes = std::as_bytes(std::span(numbers));
    return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  std::map<std::string, std::string> tensors;
  auto table = reference.tables().begin();
  for (size_t i = 0; i < job.layout().tensors().size(); ++i) {
    const pb::TensorInfo& info = InfoOf(job.declaration(), i);
    if (IsTable(info)) {
      std::vector<float> rows;
      for (const uint64_t id : table->Ids()) table->Read(id, rows);
      tensors[info.name()] = text(rows);
      if (IsKeyed(info)) tensors[info.name() + ".ids"] = text(table->Ids());
      ++table;
    } else if (!info.hidden()) {
      const Range range = job.layout().tensors()[i];
      tensors[info.name()] =
          text(reference.weights().subspan(range.begin, range.size())).substr(0, Bytes(info));
      for (const std::string& alias : info.aliases()) tensors[alias] = tensors[info.name()];
    }
  }
  return tensors;
}

}  // namespace

DiskChecker::DiskChecker(World& world, const Job& job, const Reference& reference, Disk& disk)
    : world_(world), job_(job), reference_(reference), disk_(disk) {
  world_.Observe(*this);
}

void DiskChecker::OnSend(Process& from, const pb::Message& message, const Slice& /*payload*/) {
  if (message.generation() > generation_ || message.plan().incarnation() > incarnation_) {
    CheckGenerationIsDurable(from, message);
  }
  if (message.generation() < generation_) return;
  if (message.plan().has_origin() && std::exchange(cut_generation_, generation_) < generation_) {
    CheckCheckpointIsDurable(message.plan().origin().step());
    lines_.erase(lines_.upper_bound(message.plan().origin().step()), lines_.end());
  }
  if (const pb::WorkerGroup& group = message.plan().group();
      group.open() && group.number() > group_) {
    group_ = group.number();
    if (job_.strategy() == pb::STRATEGY_ALLREDUCE || !group.copies().empty()) {
      lines_.erase(lines_.upper_bound(group.decision().step()), lines_.end());
    }
  }
  for (const pb::StepRecord& record : message.records().records()) {
    if (message.group() != 0 && message.group() != group_) break;
    lines_[record.step()].insert(ToJson(record) + "\n");
  }
  if (message.has_durable()) {
    CheckCheckpointIsDurable(message.durable().checkpoint_step());
    if (message.durable().ledger_step() > DurableLines()) {
      world_.Fail("the ledger is said to be durable to step {}, but is only to step {}",
                  message.durable().ledger_step(), DurableLines());
    }
  }
}

void DiskChecker::CheckFiles() {
  if (std::exchange(checked_version_, disk_.version()) == disk_.version()) return;
  CheckLedger();
  for (const std::string& path : disk_.Checkpoints()) CheckCheckpoint(path);
}

void DiskChecker::CheckEnd(ExitStatus status, const Trainers& trainers) {
  const std::unique_ptr<MemoryFileSystem> files = disk_.files().Clone();
  pb::Result result;
  const auto read_result = [&] {
    const std::string text(files->Peek(ResultPath(kRoot)).value_or(""));
    return google::protobuf::util::JsonStringToMessage(text, &result).ok();
  };
  const bool has_result = read_result();
  if (trainers.chief_quit() && status == kExitFailed &&
      (!has_result || result.message().find("against its end") != std::string::npos)) {
    return world_.Count("jobs failed by a chief that quit");
  }
  const SkipCounts skips = CountSkips(files->Peek(LedgerPath()).value_or(""));
  const bool blames_skips = result.message().find("were skipped") != std::string::npos;
  if (status == kExitFailed && (blames_skips || !has_result) &&
      2 * std::max(skips.skipped, skips.nonfinite_local_steps) > skips.steps &&
      (skips.steps == reference_.steps() || trainers.chief_quit())) {
    return world_.Count("jobs failed by their skipped steps");
  }
  if (status == kExitSucceeded &&
      (2 * skips.skipped > skips.steps || result.skipped_steps() != skips.skipped)) {
    return world_.Fail("the job succeeded and counted {} skipped steps, with {} of {} skipped",
                       result.skipped_steps(), skips.skipped, skips.steps);
  }
  const bool cut_short =
      status == kExitSucceeded && trainers.chief_quit() && result.step() < reference_.steps();
  const std::optional<Step> doomed = reference_.doomed_step();
  const Step last = cut_short ? Step{result.step()} : reference_.steps();
  if (doomed && *doomed <= last) {
    // A disk in trouble may have refused the result.
    const std::string cause = fmt::format("micro-batch 0 of step {} failed 3", uint64_t{*doomed});
    if (status != kExitFailed || (has_result && !(result.message().starts_with(cause) &&
                                                  result.message().ends_with(kRaised)))) {
      world_.Fail("the job should have failed with its error, but exited with {}: {}", int{status},
                  result.message());
    }
    return world_.Count("jobs failed by their own error");
  }
  if (status != kExitSucceeded) {
    return world_.Fail("the job exited with {}: {}", int{status}, result.message());
  }

  files->LosePower();
  if (!read_result() || result.state() != "Succeeded" || result.step() != last) {
    return world_.Fail("the job succeeded without a durable result");
  }
  if (DurableLines() != last) {
    world_.Fail("the final ledger has {} of {} steps", DurableLines(), uint64_t{last});
  }
  if (!trainers.ChiefEndedWith(result)) {
    world_.Fail("the job succeeded, but no chief trainer has exited with 0 and those metrics");
  }
  if (cut_short) return world_.Count("jobs cut short by a chief that quit");
  CheckModel(*files, result.weights_digest());
}

void DiskChecker::CheckGenerationIsDurable(const Process& from, const pb::Message& message) {
  const std::string path = std::string(kRoot) + "/job";
  pb::JobState state;
  Unseal(kJobStateFormat, disk_.files().PeekDurable(path).value_or(""), path, state).IgnoreError();
  generation_ = std::max(generation_, message.generation());
  incarnation_ = std::max(incarnation_, message.plan().incarnation());
  if (generation_ > state.generation() || incarnation_ > state.incarnation()) {
    world_.Fail("{} used generation {} or incarnation {} before it was durable", from.name(),
                generation_, incarnation_);
  }
}

void DiskChecker::CheckCheckpointIsDurable(uint64_t step) {
  const std::string path = fmt::format("{}/step-{:09}/manifest", CheckpointsPath(kRoot), step);
  if (!disk_.files().PeekDurable(path)) {
    world_.Fail("the checkpoint of step {} is relied on before it is durable", step);
  }
}

void DiskChecker::CheckLedger() {
  std::string_view rest = disk_.files().Peek(LedgerPath()).value_or("");
  // The last line may be torn.
  for (uint64_t step = 1; rest.find('\n') != std::string_view::npos; ++step) {
    const std::string line(rest.substr(0, rest.find('\n') + 1));
    if (!lines_[step].contains(line)) {
      return world_.Fail("line {} of the ledger is not the step that this generation committed",
                         step);
    }
    rest.remove_prefix(line.size());
  }
}

void DiskChecker::CheckCheckpoint(const std::string& path) {
  const uint64_t key = Hash(AsBytes(disk_.files().Peek(path + "/manifest").value_or("")));
  if (!checked_.contains(key) ||
      !(disk_.files().Peek(path + "/arrays.bin") || disk_.files().Peek(path + "/arrays-0.bin"))) {
    const std::unique_ptr<MemoryFileSystem> files = disk_.files().Clone();
    const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(*files, path);
    if (!checkpoint.ok()) {
      return world_.Fail("a committed checkpoint is not whole: {}",
                         std::string(checkpoint.status().message()));
    }
    const pb::Manifest& manifest = checkpoint->manifest();
    if (manifest.step() > reference_.known()) return world_.Fail("{} is ahead of the ledger", path);
    const Reference::StepResult& truth = reference_.at(manifest.step());
    const Range all{0, job_.layout().floats()};
    std::vector<std::byte> bytes(all.bytes());
    const bool fresh = manifest.step() == 0 && job_.initial_updates().empty();
    bool same = fresh || (manifest.arrays() ==
                              std::max<size_t>(Arrays(job_.declaration()), truth.arrays.size()) &&
                          std::ranges::equal(manifest.updates(), truth.updates));
    same = same && reference_.BeginsWith(manifest.stages()) && Carries(*checkpoint, truth.carried);
    same = same && (manifest.step() == 0 || HasTablesAndOwnState(*checkpoint, truth));
    for (uint32_t i = 0; i < std::min<size_t>(manifest.arrays(), truth.arrays.size()); ++i) {
      same = same && checkpoint->Read(i, all, bytes).ok() && truth.arrays[i].Matches(all, bytes);
    }
    if (!same) world_.FailUnlessTainted("{} differs from the plain loop's state", path);
    checked_[key] = manifest.step();
    world_.Count("checkpoints");
  }
  if (checked_[key] > DurableLines()) {
    world_.Fail("{} is committed, but the ledger is durable only to step {}", path, DurableLines());
  }
}

void DiskChecker::CheckModel(FileSystem& files, const std::string& digest) {
  const absl::StatusOr<StoredWeights> model = OpenWeights(files, ModelPath(kRoot));
  std::map<std::string, std::string> truth = Exported(job_, reference_);
  if (!model.ok() || model->tensors.size() != truth.size()) {
    return world_.Fail("the job succeeded without a whole, durable model");
  }
  const std::string_view bytes = *disk_.files().PeekDurable(ModelPath(kRoot));
  if (Sha256(bytes) != digest) world_.Fail("the result's digest is not the model's");
  for (const StoredWeights::Tensor& stored : model->tensors) {
    if (bytes.substr(stored.offset, Bytes(stored.info)) != truth[stored.info.name()]) {
      world_.Fail("the model's {} differs from the plain loop's", stored.info.name());
    }
  }
}

uint64_t DiskChecker::DurableLines() const {
  std::string_view rest = disk_.files().PeekDurable(LedgerPath()).value_or("");
  uint64_t lines = 0;
  for (size_t end = 0; (end = rest.find('\n')) != std::string_view::npos; ++lines) {
    rest.remove_prefix(end + 1);
  }
  return lines;
}

}  // namespace paceline::sim
