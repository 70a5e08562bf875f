// What a job's directory holds.
#pragma once

#include <string>

namespace paceline {

inline constexpr const char* kJobStateName = "job";
inline constexpr const char* kLedgerName = "steps.jsonl";
inline constexpr const char* kEventsName = "events.jsonl";
inline constexpr const char* kCheckpointsName = "checkpoints";
inline constexpr const char* kProfilesName = "profile";
inline constexpr const char* kTensorBoardName = "tensorboard";
inline constexpr const char* kModelName = "model.safetensors";
inline constexpr const char* kResultName = "result.json";
inline constexpr const char* kReportName = "report.html";

inline std::string JobStatePath(const std::string& root) { return root + "/" + kJobStateName; }
inline std::string LedgerPath(const std::string& root) { return root + "/" + kLedgerName; }
inline std::string EventsPath(const std::string& root) { return root + "/" + kEventsName; }
inline std::string CheckpointsPath(const std::string& root) {
  return root + "/" + kCheckpointsName;
}
inline std::string ProfilesPath(const std::string& root) { return root + "/" + kProfilesName; }
inline std::string ModelPath(const std::string& root) { return root + "/" + kModelName; }
inline std::string ResultPath(const std::string& root) { return root + "/" + kResultName; }

}  // namespace paceline
