// The flags that several commands have. Parsing writes to the second argument.
#pragma once

#include "cli/control.h"
#include "cli/job_file.h"
#include "cli/remote/api_client.h"
#include "cli/remote/job_files.h"
#include "cli/remote/submit.h"
#include "services/options.h"

namespace CLI {
class App;
}  // namespace CLI

namespace paceline {

// The group of the commands and flags that --help leaves out.
inline constexpr const char* kHidden = "";

void AddJobFlags(CLI::App& command, JobFlags& job);
void AddAddressFlags(CLI::App& command, JobAddress& address);
void AddKubeconfigFlags(CLI::App& command, ClusterAddress& cluster);
// Of those of a cluster, all but the token's and the authority's.
void AddServerFlags(CLI::App& command, ClusterAddress& cluster);
void AddClusterFlags(CLI::App& command, ClusterAddress& cluster);
void AddSubmitFlags(CLI::App& command, SubmitOptions& options);
void AddClaimFlags(CLI::App& command, FilesOfJob& files, ClusterAddress& cluster);
void AddHostFlags(CLI::App& command, HostOptions& options);
void AddMemberFlags(CLI::App& command, MemberOptions& options);

}  // namespace paceline
