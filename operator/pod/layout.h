// What the operator and the commands that it runs in a pod agree on.
#pragma once

#include "core/base/types.h"

namespace paceline::kube {

inline constexpr int kUser = 65532;
inline constexpr const char* kStoragePath = "/var/lib/paceline";

// A volume that init containers fill, in a pod that Paceline is installed into.
inline constexpr const char* kPodRoot = "/paceline";
inline constexpr const char* kRuntimeFolder = "/runtime";  // A copy of our image's tree.
inline constexpr const char* kWorkFolder = "/work";        // The upload.
inline constexpr const char* kVenvFolder = "/venv";        // What its requirements add.
inline constexpr const char* kInstalledProgram = "/paceline/runtime/bin/paceline";

inline constexpr const char* kUploadPath = "/etc/paceline-upload";  // The pieces: 0, 1 and so on.
inline constexpr const char* kPinsPath = "/etc/paceline-pins";
inline constexpr const char* kPinsFile = "pins.txt";

// Its last words are the oldest glibc that Paceline runs on.
inline constexpr const char* kInstallContainer = "paceline-install";
// Installs the requirements. The last line of its log is {"pins": "..."}, with the versions.
inline constexpr const char* kResolveContainer = "paceline-resolve";
// Waits for the job's pins, and installs those if they are others.
inline constexpr const char* kPinContainer = "paceline-pin";

// With this set, a Python trainer writes these lines, so that a log shows whose prints to follow.
inline constexpr const char* kAnnounceChiefVariable = "PACELINE_ANNOUNCE_CHIEF";
inline constexpr const char* kBeganLooping = "paceline: this trainer is at its first loop";
inline constexpr const char* kBecameChief = "paceline: this trainer is now the chief";
inline constexpr const char* kCeasedToBeChief = "paceline: this trainer is no longer the chief";

// The image, the upload or the requirements are wrong, so another pod would fail alike.
inline constexpr auto kExitCannotPrepare = static_cast<ExitStatus>(78);

}  // namespace paceline::kube
