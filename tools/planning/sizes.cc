#include "tools/planning/sizes.h"

#include <utility>

#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/model/mode.h"

namespace paceline {
namespace {

// An optimizer that trainers run is taken to have as much state as Adam, until it has been saved.
constexpr double kOwnStateArrays = 2;

}  // namespace

std::vector<TableFacts> FactsOf(const Prospect& prospect) {
  const std::vector<Section> sections =
      Sections(prospect.declaration, Arrays(prospect.declaration));
  const auto at = [](const auto& numbers, size_t i) {
    return std::cmp_less(i, numbers.size()) ? numbers[static_cast<int>(i)] : 0;
  };
  std::vector<TableFacts> tables;
  for (size_t i = 0; i < sections.size(); i += kSectionsPerTable) {
    const uint64_t declared = InfoOf(prospect.declaration, sections[i].tensor).shape(0);
    tables.push_back({sections[i], sections[i + 1],
                      sections[i].keyed ? at(prospect.stored.records(), i) : declared,
                      at(prospect.stored.records(), i + 1),
                      static_cast<double>(at(prospect.survey.rows(), tables.size()))});
  }
  return tables;
}

RangeSet LiveFloats(const Prospect& prospect) {
  return Range{0, Layout(prospect.declaration).floats()} -
         FrozenIn(prospect.declaration, prospect.stored);
}

double WorkerCopies(const Prospect& prospect) {
  const pb::JobSpec& spec = prospect.spec;
  const bool shards = spec.has_state_copies() && !prospect.divided.empty();
  return shards ? std::min(spec.state_copies(), spec.workers().replicas())
                : spec.workers().replicas();
}

double OwnState(const Prospect& prospect) {
  const pb::Declaration& model = prospect.declaration;
  const RangeSet own = Layout(model).Select([&](const Segment& segment) {
    return segment.kind == Segment::Kind::kTrained &&
           IsOwn(GroupOf(model.groups(), InfoOf(model, segment.tensor)));
  });
  const auto saved = static_cast<double>(prospect.stored.own_state_bytes());
  return saved > 0 ? saved : kOwnStateArrays * Bytes(own & LiveFloats(prospect));
}

// Shares are of whole tensors, so they are uneven. A worker has those of its neighbours too.
double OwnStateOfATrainer(const Prospect& prospect) {
  const Layout layout(prospect.declaration);
  const RangeSet live = LiveFloats(prospect) & layout.own() & prospect.divided;
  if (live.empty()) return OwnState(prospect);
  const std::vector<Range> chunks = layout.OwnChunks(prospect.spec.workers().replicas());
  const auto copies = static_cast<size_t>(WorkerCopies(prospect));
  double most = 0;
  for (size_t first = 0; first < chunks.size(); ++first) {
    double bytes = 0;
    for (size_t i = 0; i < copies; ++i) bytes += Bytes(live & chunks[(first + i) % chunks.size()]);
    most = std::max(most, bytes);
  }
  return OwnState(prospect) * most / Bytes(live);
}

double InnerState(const Prospect& prospect) {
  if (!StepsLocally(prospect.spec)) return 0;
  pb::Declaration inner = prospect.declaration;
  inner.clear_outer();
  return (HasOwnOptimizer(inner) ? kOwnStateArrays : DenseArrays(inner) - 1) *
         static_cast<double>(Layout(inner).bytes());
}

}  // namespace paceline
