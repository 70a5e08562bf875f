#include "tools/planning/forecast.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/range_set.h"
#include "core/checkpoint/download.h"
#include "core/membership/grid.h"
#include "core/model/checks.h"
#include "core/model/contents.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/model/mode.h"
#include "core/model/placement.h"
#include "core/spec/job_spec.h"
#include "core/state/shard.h"
#include "core/state/tables/keyed_rows.h"
#include "tools/planning/dealing.h"
#include "tools/planning/needs.h"
#include "tools/planning/partitioner.h"
#include "tools/planning/sizes.h"

namespace paceline {
namespace {

// Measured: the code, threads and links of a role, and what a built-in trainer adds to its worker.
constexpr uint64_t kRoleBytes = 26 << 20;
constexpr uint64_t kCoordinatorBytes = 32 << 20;
constexpr uint64_t kTrainerBytes = 4 << 20;
// What a server adds for each trainer that pushes and reads by itself, beside its tensors.
constexpr uint64_t kFreeTrainerBytes = 1 << 19;
// A extent of a checkpoint may be in gRPC's memory and the coordinator's, while another is written.
constexpr uint64_t kCopiesOfAnExtent = 3;

// As Environment::loop_bytes() in a real process. So few gradients are not worth folding.
constexpr double kSmallGradientBytes = 8 << 20;
// What a RowSum keeps for each of its terms' rows, and beside each distinct row.
constexpr double kTermBytes = 4 + sizeof(kernels::Term);
constexpr double kSummedRowBytes = 36;

// A footprint while it is added up.
struct Estimate {
  [[nodiscard]] pb::Footprint Finish(uint64_t process) const {
    pb::Footprint footprint;
    pb::Footprint::Parts& parts = *footprint.mutable_parts();
    parts.set_process(process);
    parts.set_weights(Whole(weights));
    parts.set_optimizer_state(Whole(state));
    parts.set_gradients(Whole(gradients));
    parts.set_checkpoint_copy(Whole(copy));
    parts.set_tables(Whole(tables));
    footprint.set_initial_arrays(Whole(initial));
    footprint.set_peak(std::max(WhileTraining(footprint), process + footprint.initial_arrays()));
    footprint.set_growth(Whole(growth));
    footprint.set_sent(Whole(sent));
    footprint.set_received(Whole(received));
    footprint.set_kept_rows(Whole(kept));
    return footprint;
  }

  double weights = 0, state = 0, gradients = 0, copy = 0, tables = 0, initial = 0;
  double kept = 0, growth = 0, sent = 0, received = 0;
};

class Forecaster {
 public:
  explicit Forecaster(const Prospect& prospect)
      : prospect_(prospect),
        spec_(prospect.spec),
        layout_(prospect.declaration),
        dense_(static_cast<double>(layout_.bytes())),
        live_(LiveFloats(prospect)),
        gradient_(Bytes(live_ & layout_.hosted())),
        arrays_(DenseArrays(prospect.declaration)),
        servers_(ServerCount(spec_)),
        workers_(spec_.workers().replicas()),
        trainers_(workers_ * spec_.workers().trainers()),
        tables_(FactsOf(prospect)),
        shares_(Shares(spec_, [this](uint32_t share) { return Folds(share); })),
        pushed_rows_(tables_.size()) {
    for (const WorkerShare& share : shares_) {
      computed_ += share.computed;
      pushes_ += static_cast<double>(share.pushes.size());
      pushed_ += Pushed(share);
      for (size_t i = 0; i < tables_.size(); ++i) pushed_rows_[i] += PushedRows(tables_[i], share);
    }
  }

  [[nodiscard]] pb::Forecast Run() const {
    pb::Forecast forecast;
    const bool shares_out = !prospect_.divided.empty();
    const uint64_t holders = servers_ + (shares_out    ? spec_.workers().replicas()
                                         : has_group() ? 1
                                                       : 0);
    forecast.set_state_copies(AllReduces(spec_) ? Whole(WorkerCopies(prospect_)) : ServerCopies());
    *forecast.mutable_disk() = DiskNeedOf(prospect_);
    const uint64_t under_way =
        std::min(holders * WindowExtents(holders) * kExtentFloats * sizeof(float),
                 forecast.disk().checkpoint());
    *forecast.mutable_coordinator() =
        Estimate().Finish(kCoordinatorBytes + kCopiesOfAnExtent * under_way);
    const std::vector<Range> ranges = ServerRanges(prospect_.declaration, spec_, servers_);
    for (uint32_t i = 0; i < servers_; ++i) *forecast.add_servers() = OfServer(i, ranges);
    for (size_t i = 0; i < shares_.size(); ++i) {
      if (i > 0 && shares_[i].pushes == shares_[i - 1].pushes) continue;
      pb::Footprint worker = OfWorker(shares_[i]);
      if (WhileTraining(worker) > WhileTraining(forecast.worker())) {
        *forecast.mutable_worker() = std::move(worker);
      }
    }
    return forecast;
  }

 private:
  [[nodiscard]] bool has_group() const { return HasGroup(spec_, prospect_.declaration); }

  [[nodiscard]] uint32_t ServerCopies() const {
    return std::min<uint32_t>(std::max(spec_.state_copies(), 1), servers_);
  }

  // As in core/worker/driver.cc.
  [[nodiscard]] bool Folds(uint32_t share) const {
    return !prospect_.shares_memory || (share > 2 && share * gradient_ > kSmallGradientBytes);
  }

  // The trainer that is ready first may get a whole step, and its worker keeps the room for that.
  [[nodiscard]] double Buffers(const WorkerShare& share) const {
    const uint32_t all = IsAsynchronous(spec_) ? 0 : spec_.micro_batches();
    const uint32_t others = spec_.workers().trainers() - 1;
    return std::max(share.buffers,
                    ShareOfATrainer(all, Folds(all)).buffers + std::min(others, all));
  }

  static double PushedRows(const TableFacts& table, const WorkerShare& share) {
    double rows = 0;
    for (const uint32_t push : share.pushes) rows += table.Distinct(push);
    return rows;
  }

  // How many gradients' worth of bytes its pushes are. Only those that are not sums travel as bf16.
  [[nodiscard]] double Pushed(const WorkerShare& share) const {
    const auto halved = narrows() ? std::ranges::count(share.pushes, 1) : 0;
    return static_cast<double>(share.pushes.size()) - static_cast<double>(halved) / 2;
  }
  [[nodiscard]] bool narrows() const {
    return spec_.gradients() == pb::GRADIENT_FORMAT_BF16 && !prospect_.shares_memory;
  }

  // The weights of those floats, of whose state it `holds` one part and `saves` another.
  void AddShard(Range floats, double holds, double saves, Estimate& estimate) const {
    const double live = Bytes(live_ & floats);
    const double stateful = Bytes(live_ & floats & layout_.stateful());
    estimate.weights += Bytes(floats);
    estimate.state += holds * (arrays_ - 1) * stateful;
    estimate.copy += saves * arrays_ * stateful + (live - stateful);
  }

  // One of so many partitions, and the rows that it is sent and sums.
  void AddPartition(size_t i, double partitions, Estimate& estimate) const {
    const TableFacts& table = tables_[i];
    const double rows = std::ceil(static_cast<double>(table.rows) / partitions);
    const double touched = table.Distinct(spec_.micro_batches()) / partitions;
    if (table.section.keyed) {
      const double each = RecordBytes(table.section) + kIndexBytesPerRecord;
      const double waiting = static_cast<double>(table.waiting) / partitions;
      estimate.tables +=
          rows * each + waiting * (RecordBytes(table.waiting_section) + kIndexBytesPerRecord);
      estimate.growth += touched * each;
    } else {
      estimate.tables += rows * table.row_bytes() * table.section.arrays;
    }
    estimate.kept += rows * (RecordBytes(table.section) + kKeptEntryBytes);
    estimate.gradients +=
        pushed_rows_[i] / partitions * (table.row_bytes() + kIdBytes + kTermBytes) +
        touched * (table.row_bytes() + kSummedRowBytes);
  }

  [[nodiscard]] pb::Footprint OfServer(uint32_t server, const std::vector<Range>& ranges) const {
    Estimate estimate;
    for (uint32_t copy = 0; copy < ServerCopies(); ++copy) {
      const uint32_t chunk = (server + servers_ - copy) % servers_;
      AddChunk(chunk, ranges[chunk], /*serves=*/copy == 0, estimate);
    }
    return estimate.Finish(kRoleBytes +
                           (IsAsynchronous(spec_) ? Whole(trainers_) : 0) * kFreeTrainerBytes);
  }

  void AddChunk(uint32_t server, Range range, bool serves, Estimate& estimate) const {
    const double bytes = Bytes(live_ & range);
    AddShard(range, 1, serves ? 1 : 0, estimate);
    const bool fuses = serves && spec_.micro_batches() <= kMaxFusedMicroBatches &&
                       !prospect_.declaration.replicated();
    // Through shared memory, it comes to read any buffer that a worker has pushed.
    const double early = prospect_.shares_memory ? Buffers(shares_[0]) - shares_[0].buffers : 0;
    estimate.gradients += (pushes_ + early + (fuses ? 0 : 1)) * bytes;
    if (serves) estimate.sent += workers_ * bytes;
    estimate.received += pushed_ * bytes;
    double readers = std::min(computed_, trainers_);
    if (IsAsynchronous(spec_)) {
      // Each trainer has at most one push waiting, and a copy of the weights.
      readers = trainers_;
      estimate.gradients = trainers_ * (bytes + Bytes(range));
      estimate.sent = Bytes(range) / StepsAPush();
      estimate.received = bytes / StepsAPush();
    } else if (spec_.mode() == pb::MODE_DILOCO && server == 0) {
      // Each replica's state, then the next one as it arrives and as it is kept, and one on its
      // way.
      const double states = spec_.micro_batches() * InnerState(prospect_);
      estimate.state += states;
      estimate.copy += states;
      estimate.gradients += 2 * states + InnerState(prospect_);
      estimate.sent += states;
      estimate.received += states;
    }
    for (size_t i = 0; i < tables_.size(); ++i) {
      const pb::Spread& spread = prospect_.spreads[i];
      if ((server + servers_ - spread.first()) % servers_ >= spread.partitions()) continue;
      const TableFacts& table = tables_[i];
      const double partitions = spread.partitions();
      AddPartition(i, partitions, estimate);
      const double read = serves ? table.read / partitions : 0;
      estimate.gradients += readers * read * table.row_bytes() * (IsAsynchronous(spec_) ? 2 : 1);
      estimate.sent += computed_ * read * table.row_bytes();
      estimate.received += computed_ * read * kIdBytes +
                           pushed_rows_[i] / partitions * (table.row_bytes() + kIdBytes);
    }
  }

  [[nodiscard]] pb::Footprint OfWorker(const WorkerShare& share) const {
    Estimate estimate;
    const auto pushes = static_cast<double>(share.pushes.size());
    estimate.gradients = Buffers(share) * gradient_;
    if (HasChecks(spec_) && ServersFuseSums(spec_)) {
      estimate.gradients += spec_.workers().trainers() * gradient_;  // That is being checked.
    }
    estimate.gradients += (pushes - Pushed(share)) * gradient_;  // Packed.
    // A sum that leaves during the backward pass cannot be made in the place of one of its terms.
    const auto is_sum = [](uint32_t micro_batches) { return micro_batches > 1; };
    if (!prospect_.shares_memory && std::ranges::any_of(share.pushes, is_sum)) {
      estimate.gradients += gradient_;
    }
    if (has_group()) AddMember(share, estimate);
    if (!AllReduces(spec_)) {
      const Range served = has_group() ? layout_.served() : Range{0, layout_.floats()};
      estimate.weights += Bytes(served);
      estimate.received += Bytes(live_ & served);
      estimate.sent += ServerCopies() * Pushed(share) * Bytes(live_ & served);
    }
    if (spec_.mode() != pb::MODE_SYNC) AddLearners(share, estimate);
    for (size_t i = 0; i < tables_.size(); ++i) AddRows(i, share, estimate);
    if (prospect_.stored.arrays() == 0) {
      const double probe = tables_.empty() ? 0 : dense_;
      estimate.initial = 4 * static_cast<double>(layout_.initial_floats()) + probe;
    }
    pb::Footprint footprint =
        estimate.Finish(kRoleBytes + spec_.workers().trainers() * kTrainerBytes);
    if (prospect_.declaration.on_gpu()) *footprint.mutable_device() = DeviceNeedOf(prospect_);
    return footprint;
  }

  [[nodiscard]] double StepsAPush() const {
    return spec_.mode() == pb::MODE_EASGD ? static_cast<double>(spec_.easgd().period()) : 1;
  }

  void AddLearners(const WorkerShare& share, Estimate& estimate) const {
    const double trainers = spec_.workers().trainers();
    // Its own weights, and the job's as they land and as they are remembered.
    estimate.weights +=
        trainers * ((IsAsynchronous(spec_) ? 2 : 1) + (StepsLocally(spec_) ? 1 : 0)) * dense_;
    estimate.state += trainers * InnerState(prospect_);
    if (IsAsynchronous(spec_)) {
      estimate.gradients = trainers * (StepsLocally(spec_) ? 2 : 1) * dense_;
      estimate.sent = estimate.received = dense_ / StepsAPush() / workers_;
      return;
    }
    const double states = share.computed * InnerState(prospect_);
    estimate.gradients += trainers * dense_ + 2 * states + InnerState(prospect_);
    estimate.sent += states;
    estimate.received += states;
  }

  void AddMember(const WorkerShare& share, Estimate& estimate) const {
    const pb::Declaration& model = prospect_.declaration;
    const auto pushes = static_cast<double>(share.pushes.size());
    const Range floats{AllReduces(spec_) ? 0 : layout_.served().end, layout_.floats()};
    const Range flat = prospect_.divided.Intersect(layout_.stateful());
    const double holds = WorkerCopies(prospect_) / workers_;
    AddShard(floats, holds, flat.empty() ? 1 : 1 / workers_, estimate);
    const double reduced = Bytes(live_ & floats & layout_.hosted());
    const double shared_out = Bytes(live_ & flat);
    const double fetched = (1 - holds) * shared_out;
    const double part = reduced / workers_;
    const double others = reduced - part;
    const double means = others - fetched;
    // The others' gradients of its part, and the means of two steps. Those that are copied in share
    // one set of buffers, unless replicas may yet ask for them. Weights are read where their
    // holders have them.
    const double sets = prospect_.shares_memory || (model.replicated() && !flat.empty()) ? 2 : 1;
    estimate.gradients += (pushes_ - pushes) * part + 2 * part + sets * means;
    // Through shared memory, it comes to read any buffer that another worker has pushed.
    const double other_buffers = (workers_ - 1) * (share.buffers - pushes);
    if (prospect_.shares_memory) estimate.gradients += fetched + other_buffers * part;
    // A relay has its row's sum too, and as much again comes down its column.
    if (workers_ > GridRules().most_peers) estimate.gradients += 2 * reduced / std::sqrt(workers_);
    estimate.sent += (Pushed(share) + 1) * others;
    estimate.received += (pushed_ - Pushed(share)) * part + others;
    if (!HasOwnOptimizer(model)) return;
    const double own = OwnStateOfATrainer(prospect_);
    estimate.gradients += reduced - shared_out;
    estimate.copy += own;
    if (!model.on_gpu()) {
      estimate.state += own * (model.replicated() ? spec_.workers().trainers() : 1);
    }
  }

  void AddRows(size_t i, const WorkerShare& share, Estimate& estimate) const {
    const TableFacts& table = tables_[i];
    const double packed = table.row_bytes() + kIdBytes;
    const double pushed = PushedRows(table, share);
    const double read = share.computed * table.read;
    // A trainer's rows, as they land and as it reads them, and their gradient twice.
    estimate.gradients += spec_.workers().trainers() * table.read * 4 * packed;
    if (share.pushes.size() < share.computed) estimate.gradients += (read + pushed) * packed;
    if (servers_ > 0) {
      estimate.gradients += pushed * packed;
      estimate.sent += read * kIdBytes + ServerCopies() * pushed * packed;
      estimate.received += read * table.row_bytes();
    } else {
      AddPartition(i, 1, estimate);
      estimate.sent += (workers_ - 1) * pushed * packed;
      estimate.received += (pushed_rows_[i] - pushed) * packed;
    }
  }

  const Prospect& prospect_;
  const pb::JobSpec& spec_;
  Layout layout_;
  double dense_;     // The bytes of one flat array.
  RangeSet live_;    // All but the frozen weights.
  double gradient_;  // The bytes of those that pass through workers.
  double arrays_;
  uint32_t servers_;
  double workers_;
  double trainers_;
  std::vector<TableFacts> tables_;
  std::vector<WorkerShare> shares_;

  // In a step, over all workers.
  double computed_ = 0;
  double pushed_ = 0;
  double pushes_ = 0;
  std::vector<double> pushed_rows_;  // By table.
};

}  // namespace

Prospect ProspectOf(const pb::Declaration& declaration, const pb::JobSpec& spec,
                    const pb::Survey& survey, bool one_host) {
  Prospect prospect{.declaration = declaration,
                    .spec = spec,
                    .survey = survey,
                    .steps = declaration.steps(),
                    .shares_memory = one_host && spec.transport() == pb::TRANSPORT_AUTO};
  prospect.spec.set_strategy(Decide(spec.strategy(), declaration));
  prospect.divided = Divided(declaration, prospect.spec);
  if (ServerCount(prospect.spec) == 0) return prospect;
  for (const Partitioning& table : Partition(declaration, prospect.spec, survey)) {
    prospect.spreads.push_back(table.spread);
  }
  return prospect;
}

pb::Forecast Forecast(const Prospect& prospect) { return Forecaster(prospect).Run(); }

void FitStateCopies(uint64_t budget, Prospect& prospect) {
  pb::JobSpec& spec = prospect.spec;
  if (budget == 0 || spec.has_state_copies() || prospect.divided.empty() ||
      WhileTraining(Forecast(prospect).worker()) <= budget) {
    return;
  }
  // While copies move, a worker may hold its old share beside its new one.
  int32_t copies = std::max(spec.workers().replicas() - 1, 2);
  for (int32_t fewest = 2; fewest < copies;) {
    const int32_t middle = (fewest + copies + 1) / 2;
    spec.set_state_copies(2 * middle);
    if (WhileTraining(Forecast(prospect).worker()) <= budget) {
      fewest = middle;
    } else {
      copies = middle - 1;
    }
  }
  spec.set_state_copies(copies);
}

uint64_t PeakOf(pb::Role role, const pb::Forecast& forecast) {
  if (role == pb::ROLE_COORDINATOR) return forecast.coordinator().peak();
  if (role == pb::ROLE_WORKER) return forecast.worker().peak();
  uint64_t peak = 0;
  for (const pb::Footprint& server : forecast.servers()) peak = std::max(peak, server.peak());
  return peak;
}

uint64_t WhileTraining(const pb::Footprint& footprint) {
  const pb::Footprint::Parts& parts = footprint.parts();
  return parts.process() + parts.weights() + parts.optimizer_state() + parts.gradients() +
         parts.checkpoint_copy() + parts.tables();
}

}  // namespace paceline
