// The part of job_spec.h that says what makes a job the same job, and how long it is.

#include <algorithm>
#include <string>

#include "core/spec/job_spec.h"
#include "core/spec/json.h"
#include "core/spec/limits.h"
#include "core/spec/schema.h"
#include "core/spec/text.h"
#include "fmt/format.h"
#include "google/protobuf/text_format.h"

namespace paceline {
namespace spec {
namespace {

void WriteOutDefaults(Message& message) {
  const Reflection& reflection = *message.GetReflection();
  for (const FieldDescriptor* field : FieldsOf(*message.GetDescriptor())) {
    if (RuleOf(*field).may_change()) continue;
    if (field->is_repeated()) {
      for (int i = 0; field->message_type() && i < reflection.FieldSize(message, field); ++i) {
        WriteOutDefaults(*reflection.MutableRepeatedMessage(&message, field, i));
      }
      continue;
    }
    if (reflection.HasField(message, field)) {
      if (field->message_type()) WriteOutDefaults(*reflection.MutableMessage(&message, field));
      continue;
    }
    if (!field->has_default_value()) continue;
    std::string text;
    google::protobuf::TextFormat::PrintFieldValueToString(message, field, /*index=*/-1, &text);
    google::protobuf::TextFormat::ParseFieldValueFromString(text, field, &message);
  }
}

constexpr char kLeftOut[] = "left out";

std::string DescribeValue(const Message& message, const FieldDescriptor& field) {
  const bool has_value = field.is_repeated() || field.has_default_value() ||
                         message.GetReflection()->HasField(message, &field);
  return has_value ? FieldToJson(message, field) : kLeftOut;
}

std::string DescribeChoice(const Message& message, const OneofDescriptor& oneof) {
  const FieldDescriptor* chosen = message.GetReflection()->GetOneofFieldDescriptor(message, &oneof);
  return chosen != nullptr ? chosen->json_name() : kLeftOut;
}

// Adds a line to `report` if the two descriptions differ.
void Compare(std::string_view path, std::string_view was, std::string_view now,
             std::vector<std::string>& report) {
  if (was == now) return;
  // Long lists are shown from just before their first difference.
  constexpr ptrdiff_t kContext = 40;
  const ptrdiff_t common = std::ranges::mismatch(was, now).in1 - was.begin();
  const auto skip = static_cast<size_t>(std::max<ptrdiff_t>(common - kContext, 0));
  const char* const skipped = skip > 0 ? "..." : "";
  report.push_back(fmt::format("{}: was {}{}, is now {}{}", path, skipped,
                               Excerpt(was.substr(skip)), skipped, Excerpt(now.substr(skip))));
}

void CompareMessages(const std::string& path, const Message& was, const Message& now,
                     std::vector<std::string>& report) {
  const Descriptor& type = *was.GetDescriptor();
  const Reflection& reflection = *was.GetReflection();
  for (int i = 0; i < type.oneof_decl_count(); ++i) {
    const OneofDescriptor& oneof = *type.oneof_decl(i);
    Compare(path, DescribeChoice(was, oneof), DescribeChoice(now, oneof), report);
  }
  for (const FieldDescriptor* field : FieldsOf(type)) {
    if (RuleOf(*field).may_change()) continue;
    const std::string field_path = JoinPath(path, field->json_name());
    if (field->is_repeated() || field->message_type() == nullptr) {
      Compare(field_path, DescribeValue(was, *field), DescribeValue(now, *field), report);
    } else if (field->containing_oneof() == nullptr ||
               (reflection.HasField(was, field) && reflection.HasField(now, field))) {
      CompareMessages(field_path, reflection.GetMessage(was, field),
                      reflection.GetMessage(now, field), report);
    }
  }
}

void DefaultReaderVersion(int version, pb::JobSpec& spec) {
  if (!spec.data().has_csv() || spec.data().csv().has_reader_version()) return;
  spec.mutable_data()->mutable_csv()->set_reader_version(version);
}

void DefaultScriptRules(int version, pb::JobSpec& spec) {
  if (!spec.has_model() && !spec.has_script_rules()) spec.set_script_rules(version);
}

}  // namespace
}  // namespace spec

uint32_t ServerCount(const pb::JobSpec& spec) {
  if (spec.strategy() == pb::STRATEGY_ALLREDUCE) return 0;
  if (spec.strategy() != pb::STRATEGY_AUTO || spec.mode() != pb::MODE_SYNC) {
    return std::max(spec.parameter_servers().replicas(), 1);
  }
  return spec.has_parameter_servers() ? spec.parameter_servers().replicas() : 0;
}

pb::JobSpec Resolve(pb::JobSpec spec) {
  constexpr double kTotalMovingRate = 0.9;
  const int64_t trainers = int64_t{spec.workers().replicas()} * spec.workers().trainers();
  if (spec.mode() == pb::MODE_ASYNC || spec.mode() == pb::MODE_EASGD) spec.set_micro_batches(1);
  if (!spec.has_micro_batches()) {
    const int64_t samples = spec.has_batch_size() ? spec.batch_size() : kMaxBatchSize;
    spec.set_micro_batches(
        static_cast<int32_t>(std::min({trainers, samples, int64_t{kMaxMicroBatches}})));
  }
  if (ServerCount(spec) == 0) spec.set_strategy(pb::STRATEGY_ALLREDUCE);
  if (spec.mode() != pb::MODE_SYNC) spec.set_strategy(pb::STRATEGY_PS);
  if (spec.mode() == pb::MODE_ASYNC) spec.mutable_async();
  if (spec.mode() == pb::MODE_DILOCO) spec.mutable_diloco();
  if (spec.mode() == pb::MODE_EASGD && !spec.easgd().has_moving_rate()) {
    const auto exchanges = static_cast<double>(spec.easgd().period() * trainers);
    spec.mutable_easgd()->set_moving_rate(kTotalMovingRate / exchanges);
  }
  spec::DefaultReaderVersion(kCsvReaderVersion, spec);
  spec::DefaultScriptRules(kScriptRulesVersion, spec);
  spec.mutable_workers();  // For its `threads`.
  spec::WriteOutDefaults(spec);
  return spec;
}

absl::StatusOr<pb::JobSpec> Resume(pb::JobSpec recorded, const pb::JobSpec& requested) {
  pb::JobSpec resumed = requested;
  // Jobs of the first versions recorded none.
  spec::DefaultReaderVersion(1, recorded);
  spec::DefaultScriptRules(1, recorded);
  if (recorded.has_script_rules()) spec::DefaultScriptRules(recorded.script_rules(), resumed);
  if (recorded.data().has_csv()) {
    spec::DefaultReaderVersion(recorded.data().csv().reader_version(), resumed);
  }
  if (!resumed.has_micro_batches()) resumed.set_micro_batches(recorded.micro_batches());
  if (resumed.strategy() == pb::STRATEGY_AUTO) resumed.set_strategy(recorded.strategy());
  if (recorded.has_easgd() && resumed.mode() == pb::MODE_EASGD &&
      !resumed.easgd().has_moving_rate()) {
    resumed.mutable_easgd()->set_moving_rate(recorded.easgd().moving_rate());
  }
  resumed = Resolve(std::move(resumed));

  const std::vector<std::string> differences = Differences(recorded, resumed);
  if (differences.empty()) return resumed;
  return absl::FailedPreconditionError(
      fmt::format("this job differs from the recorded one in fields that cannot change:\n{}",
                  fmt::join(differences, "\n")));
}

std::vector<std::string> Differences(const pb::JobSpec& was, const pb::JobSpec& now) {
  std::vector<std::string> differences;
  spec::CompareMessages("spec", was, now, differences);
  return differences;
}

uint64_t TotalSteps(const pb::JobSpec& spec, uint64_t data_size) {
  if (spec.has_steps()) {
    return spec.steps() * (spec.mode() == pb::MODE_DILOCO ? spec.diloco().period() : 1);
  }
  const uint64_t batch_size = spec.batch_size();
  return spec.epochs() * ((data_size + batch_size - 1) / batch_size);
}

}  // namespace paceline
