// `paceline install`: runs in our image, and fills a pod's volume for a container of another.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "operator/pod/layout.h"

namespace paceline::kube {

struct InstallOptions {
  std::string tree = "/opt/paceline";
  std::string root = kPodRoot;
  std::string pieces = kUploadPath;
  std::string sha256;  // Of the upload, if there is one.
  std::string report;  // A file for the oldest glibc that the tree runs on.
};

// The error is InvalidArgument if the upload is at fault.
absl::Status Install(const InstallOptions& options);

}  // namespace paceline::kube
