#include "core/telemetry/tensorboard.h"

#include <bit>
#include <boost/crc.hpp>
#include <cmath>
#include <string_view>

#include "proto/tensorboard.pb.h"

namespace paceline::tensorboard {
namespace {

using pb::tensorboard::Event;
using Crc32c = boost::crc_optimal<32, 0x1EDC6F41, ~0U, ~0U, true, true>;

template <typename Word>
std::string LittleEndian(Word word) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&word), sizeof word};
}

// TFRecord follows each part with its masked checksum.
std::string WithChecksum(const std::string& bytes) {
  Crc32c crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + LittleEndian<uint32_t>(std::rotr<uint32_t>(crc.checksum(), 15) + 0xa282ead8);
}

std::string Record(double time, Step step, Event event) {
  event.set_wall_time(time);
  event.set_step(static_cast<int64_t>(step));
  const std::string data = event.SerializeAsString();
  return WithChecksum(LittleEndian<uint64_t>(data.size())) + WithChecksum(data);
}

void AddScalar(Event& event, const std::string& tag, double value) {
  Event::Summary::Value& scalar = *event.mutable_summary()->add_value();
  scalar.set_tag(tag);
  scalar.set_simple_value(static_cast<float>(value));
}

}  // namespace

std::string Header(double time) {
  Event event;
  event.set_file_version("brain.Event:2");
  return Record(time, Step{}, std::move(event));
}

std::string Restart(double time, Step first) {
  Event event;
  event.mutable_session_log()->set_status(Event::SessionLog::STATUS_START);
  return Record(time, first, std::move(event));
}

std::string Results(double time, Step step, const Logged& values) {
  Event event;
  for (const auto& [name, value] : values) AddScalar(event, "result/" + name, value);
  return values.empty() ? "" : Record(time, step, std::move(event));
}

std::string Scalars(const pb::StepRecord& record) {
  Event event;
  if (std::isfinite(record.loss()) || record.nonfinite_loss()) {
    AddScalar(event, "loss", record.loss());
  }
  for (const auto& [name, value] : record.logged()) AddScalar(event, name, value);
  AddScalar(event, "paceline/learning_rate", record.lr());
  AddScalar(event, "paceline/gradient_norm", record.grad_norm());
  return Record(record.time(), Step{record.step()}, std::move(event));
}

}  // namespace paceline::tensorboard
