#include <google/protobuf/stubs/logging.h>

#include <algorithm>
#include <string>
#include <vector>

#include "fuzz/fuzz.h"
#include "io/link/frame_reader.h"

namespace paceline {
namespace {

constexpr size_t kMemoryBytes = 256;

class Transcript final : public FrameReader::Sink {
 public:
  Slice Place(const pb::Message& /*message*/, size_t bytes) override {
    return bytes <= kMemoryBytes ? HeapSlice(bytes) : Slice();
  }
  absl::StatusOr<Slice> TakeSharedMemory() override { return HeapSlice(kMemoryBytes); }
  absl::Status OnFrame(const pb::Message& message, Slice payload) override {
    lines.push_back(std::to_string(message.ByteSizeLong()));
    lines.emplace_back(reinterpret_cast<const char*>(payload.bytes().data()), payload.size());
    return absl::OkStatus();
  }

  std::vector<std::string> lines;
};

std::vector<std::string> Read(std::string_view input, size_t piece) {
  Transcript transcript;
  FrameReader reader(transcript);
  absl::Status status;
  for (size_t at = 0; at < input.size() && status.ok(); at += piece) {
    status = reader.Feed(std::as_bytes(std::span(input.substr(at, piece))));
  }
  transcript.lines.push_back(status.ToString());
  return transcript.lines;
}

}  // namespace

void Fuzz(std::string_view input) {
  const google::protobuf::LogSilencer quiet;
  Expect(Read(input, input.size()) == Read(input, 1 + input.size() % 7),
         "frames read the same however they are cut");
}

}  // namespace paceline
