#include "operator/reconcile/last_applied.h"

#include "core/spec/objects.h"
#include "core/spec/schema.h"
#include "proto/job.pb.h"

namespace paceline::kube {
namespace {

std::string DroppedChoiceUnder(const std::string& path, const spec::Descriptor& type,
                               const Json& applied, const Json& stored) {
  for (const spec::FieldDescriptor* field : spec::FieldsOf(type)) {
    const std::string& name = field->json_name();
    const spec::Descriptor* nested = field->message_type();
    // A pod template is of a type from another file, and has no choices.
    if (nested == nullptr || nested->file() != type.file() || !applied.contains(name)) continue;
    std::string child = spec::JoinPath(path, name);
    if (applied[name].is_null() && field->containing_oneof() != nullptr && !stored.contains(name)) {
      return child;
    }
    std::string dropped =
        DroppedChoiceUnder(child, *nested, applied[name], At(stored, name.c_str()));
    if (!dropped.empty()) return dropped;
  }
  return "";
}

}  // namespace

std::string DroppedChoice(const Json& job) {
  const Json applied =
      ParseJson(TextAt(job, "metadata", "annotations", spec::kLastAppliedAnnotation));
  return DroppedChoiceUnder("", *pb::TrainingJob::descriptor(), applied, job);
}

}  // namespace paceline::kube
