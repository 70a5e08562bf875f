#include "operator/pod/enter.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/status_macros.h"
#include "core/spec/text.h"
#include "io/posix/environment.h"
#include "io/posix/error.h"
#include "operator/pod/layout.h"
#include "operator/subprocess.h"

namespace paceline::kube {
namespace {

constexpr int kOldestPython = 310;  // 100 times the major version, and the minor one.

void Prepend(const char* variable, const std::string& folder) {
  const std::string rest = EnvironmentVariable(variable);
  setenv(variable, (rest.empty() ? folder : folder + ":" + rest).c_str(), 1);
}

bool IsPath(const std::string& program) { return program.find('/') != std::string::npos; }

bool IsPython(const std::string& program) {
  return std::filesystem::path(program).filename().string().starts_with("python");
}

bool CanRun(const std::string& program) {
  if (IsPath(program)) return access(program.c_str(), X_OK) == 0;
  const std::vector<std::string> folders =
      absl::StrSplit(EnvironmentVariable("PATH"), ':', absl::SkipEmpty());
  for (const std::string& folder : folders) {
    if (CanRun(folder + "/" + program)) return true;
  }
  return false;
}

absl::Status CheckProgram(const std::string& program) {
  if (!CanRun(program)) {
    const char* advice = !IsPython(program)  ? ""
                         : CanRun("python3") ? ". It has python3, so start the command with that"
                                             : ". Use an image with Python 3.10 or later";
    return absl::FailedPreconditionError(fmt::format(
        "the image has no program {} that its user {} may run{}{}", spec::Quote(program), geteuid(),
        IsPath(program) ? "" : ", on the PATH " + EnvironmentVariable("PATH"), advice));
  }
  if (!IsPython(program)) return absl::OkStatus();
  constexpr const char* kAsk = "import sys; print(sys.version_info[0] * 100 + sys.version_info[1])";
  ASSIGN_OR_RETURN(const std::string said, RunToItsEnd({.command = {program, "-S", "-c", kAsk}}));
  int version = 0;
  if (!absl::SimpleAtoi(said, &version) || version >= kOldestPython) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("the image has Python {}.{}, and Paceline needs 3.10 or later", version / 100,
                  version % 100));
}

// An image that was built on ours may have the device library where the operator's has none.
bool NeedsItsOwnPackage(const std::string& runtime) {
  return std::filesystem::exists("/usr/local/lib/libpaceline_cuda.so") &&
         !std::filesystem::exists(runtime + "/lib/libpaceline_cuda.so");
}

}  // namespace

absl::Status EnterImage(const std::string& program) {
  const std::string root = kPodRoot;
  const std::string runtime = root + kRuntimeFolder;
  if (const std::string venv = root + kVenvFolder; std::filesystem::exists(venv)) {
    Prepend("PATH", venv + "/bin");
    // Any other program runs on the image's own interpreter.
    if (IsPath(program) || !CanRun(venv + "/bin/" + program))
      Prepend("PYTHONPATH", venv + "/site-packages");
  }
  if (!NeedsItsOwnPackage(runtime)) Prepend("PYTHONPATH", runtime + "/python");
  return CheckProgram(program);
}

absl::Status InstallRequirements(const RequirementsOptions& options) {
  const std::string python = IsPython(options.program) ? options.program
                             : CanRun("python3")       ? "python3"
                                                       : "python";
  RETURN_IF_ERROR(CheckProgram(python));
  const std::string root = kPodRoot;
  const std::string script = root + kRuntimeFolder + "/python/paceline/_pod/requirements.py";
  const std::string venv = root + kVenvFolder;
  const std::string pins = fmt::format("{}/{}", kPinsPath, kPinsFile);
  execlp(python.c_str(), python.c_str(), script.c_str(), options.awaits_pins ? "pin" : "resolve",
         venv.c_str(), options.file.c_str(), pins.c_str(), nullptr);
  return SystemError("run", python);
}

}  // namespace paceline::kube
