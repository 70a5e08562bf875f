// What has arrived is written by a background task, while the next extents are on their way.
#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/gathering.h"
#include "core/runtime/background.h"

namespace paceline {
namespace {

class Merging final : public Gathering {
 public:
  Merging(Environment& env, Fence fence, const pb::Manifest& manifest,
          std::span<const HeldPart> holders, CheckpointWriter& writer,
          const std::optional<Import>& import)
      : env_(env),
        fence_(fence),
        writer_(writer),
        import_(import),
        sections_(Sections(manifest.declaration(), manifest.arrays())),
        arrays_(Contents(manifest)),
        writing_(env) {
    for (const HeldPart& holder : holders) {
      sources_.push_back(
          {holder, Download(Step{manifest.step()}, Contents(manifest, PartOf(holder.snapshot)),
                            WindowExtents(holders.size()), holder.chunk)});
    }
  }

  absl::StatusOr<bool> Advance() override {
    RETURN_IF_ERROR(writing_.Take().value_or(absl::OkStatus()));
    if (!writing_.busy()) WriteWhatHasArrived();
    AskForMore();
    return whole_arrays_ == arrays_.size() && !writing_.busy();
  }
  [[nodiscard]] bool Moved(Time since) const override { return moved_ > since || writing_.busy(); }

  Download* download(LinkId link, uint32_t chunk) override {
    const auto source = std::ranges::find_if(sources_, [&](const Source& each) {
      return each.part.link == link && each.part.chunk == chunk;
    });
    return source == sources_.end() ? nullptr : &source->download;
  }

 private:
  struct Source {
    const HeldPart& part;
    Download download;
    size_t merged = 0;  // The floats of its front extent that have been written.
  };

  using Writes = std::vector<std::function<absl::Status(CheckpointWriter&)>>;

  void WriteWhatHasArrived();
  // Each returns whether `writes` complete the array.
  bool Concatenate(uint32_t array, Writes& writes);
  bool Merge(uint32_t array, const Section& section, Writes& writes);
  void AskForMore();

  Environment& env_;
  Fence fence_;
  CheckpointWriter& writer_;
  const std::optional<Import>& import_;
  std::vector<Section> sections_;
  std::vector<Source> sources_;
  std::vector<Array> arrays_;
  Time moved_{};
  size_t whole_arrays_ = 0;
  Background<absl::Status> writing_;
};

void Merging::WriteWhatHasArrived() {
  Writes writes;
  for (; whole_arrays_ < arrays_.size(); ++whole_arrays_) {
    const uint32_t array = arrays_[whole_arrays_].number;
    const bool whole = array < kFirstSectionArray
                           ? Concatenate(array, writes)
                           : Merge(array, sections_[array - kFirstSectionArray], writes);
    if (!whole) break;
  }
  if (writes.empty()) return;
  writing_.Start(kMayBlock, [this, writes = std::move(writes)]() -> absl::Status {
    for (const auto& write : writes) RETURN_IF_ERROR(write(writer_));
    return absl::OkStatus();
  });
}

void Merging::AskForMore() {
  for (Source& source : sources_) {
    while (auto request = source.download.NextRequest()) {
      pb::Message message = fence_.To(source.part.chunk).Stamp();
      *message.mutable_fetch() = *std::move(request);
      env_.Send(source.part.link, message);
      moved_ = env_.Now();
    }
  }
}

bool Merging::Concatenate(uint32_t array, Writes& writes) {
  while (true) {
    Download* next = nullptr;
    for (Source& source : sources_) {
      if (source.download.array() != array) continue;
      // Own state has no places. Each holder's follows that of the one before.
      const bool is_earlier = next == nullptr || (array != kOwnStateArray &&
                                                  source.download.position() < next->position());
      if (is_earlier) next = &source.download;
    }
    if (next == nullptr) return true;
    const Download::Transfer* transfer = next->front();
    if (transfer == nullptr) return false;
    writes.emplace_back([this, array, data = transfer->data, begin = transfer->extent.begin()](
                            CheckpointWriter& writer) -> absl::Status {
      if (!import_ || array != 0) return writer.Append(data.bytes());
      const Slice imported = HeapCopy(data.text());
      RETURN_IF_ERROR(import_->Overlay(begin, imported.bytes()));
      return writer.Append(imported.bytes());
    });
    next->Pop();
  }
}

bool Merging::Merge(uint32_t array, const Section& section, Writes& writes) {
  if (import_ && (array - kFirstSectionArray) % kSectionsPerTable == 0 &&
      import_->Rows(section.tensor)) {
    writes.emplace_back([&import = *import_, &section](CheckpointWriter& writer) {
      return import.StreamRecords(
          section, [&](std::span<const std::byte> bytes) { return writer.Append(bytes); });
    });
    return true;
  }

  using Head = std::pair<uint64_t, size_t>;  // A source's next key.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  // Returns false if its next record has yet to arrive, which holds up all the others.
  const auto enter = [&](size_t i) {
    Source& source = sources_[i];
    if (source.download.array() != array) return true;
    const Download::Transfer* transfer = source.download.front();
    if (transfer == nullptr) return false;
    heads.emplace(section.Key(LoadWord(transfer->data.floats() + source.merged)), i);
    return true;
  };
  bool flowing = true;
  for (size_t i = 0; i < sources_.size() && flowing; ++i) flowing = enter(i);

  std::vector<float> records;
  while (flowing && !heads.empty()) {
    const size_t i = heads.top().second;
    heads.pop();
    Source& source = sources_[i];
    const Slice& data = source.download.front()->data;
    const float* record = data.floats() + source.merged;
    records.insert(records.end(), record, record + section.record_floats());
    source.merged += section.record_floats();
    if (source.merged * sizeof(float) == data.size()) {
      source.download.Pop();
      source.merged = 0;
    }
    flowing = enter(i);
  }
  if (!records.empty()) {
    writes.emplace_back([records = std::move(records)](CheckpointWriter& writer) {
      return writer.Append(std::as_bytes(std::span(records)));
    });
  }
  return flowing;
}

}  // namespace

std::unique_ptr<Gathering> FetchAndMerge(Environment& env, Fence fence,
                                         const pb::Manifest& manifest,
                                         std::span<const HeldPart> holders,
                                         CheckpointWriter& writer,
                                         const std::optional<Import>& import) {
  return std::make_unique<Merging>(env, fence, manifest, holders, writer, import);
}

}  // namespace paceline
