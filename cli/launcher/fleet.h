// The set of processes of a local job, and the files that say how to reach them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "cli/launcher/supervised.h"
#include "core/runtime/restart_budget.h"
#include "io/posix/locked_directory.h"
#include "proto/job.pb.h"

namespace paceline {

inline std::string SecretPath(const std::string& out) { return out + "/secret"; }
inline std::string SpecPath(const std::string& out) { return out + "/spec.json"; }
inline std::string ProcessesPath(const std::string& out) { return out + "/processes.json"; }
inline std::string LogsPath(const std::string& out) { return out + "/logs"; }

class Fleet {
 public:
  using Place = std::pair<pb::Role, uint32_t>;
  struct Member {
    Member(EventLoop& loop, std::vector<std::string> command, std::string log_path)
        : process(loop, std::move(command), std::move(log_path)) {}

    Supervised process;
    RestartBudget budget;
  };

  // Writes the secret and the spec for the processes to read, and plans their first start.
  static absl::StatusOr<std::unique_ptr<Fleet>> Create(EventLoop& loop, const pb::TrainingJob& job,
                                                       uint32_t servers, LockedDirectory& out);
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  // Kills them all.
  ~Fleet();

  // Plans the start of missing workers, and asks surplus ones to leave.
  void SetWorkers(uint32_t count);
  [[nodiscard]] uint32_t workers() const { return workers_; }
  [[nodiscard]] bool IsSurplus(Place place) const;

  // Rewrites processes.json if it is out of date.
  void Publish();

  // With a token that opens only the page.
  [[nodiscard]] const std::string& page_address() const { return page_address_; }
  std::map<Place, Member>& members() { return members_; }
  Supervised& coordinator() { return members_.begin()->second.process; }

 private:
  Fleet(EventLoop& loop, LockedDirectory& out) : loop_(loop), out_(out) {}

  void Add(Place place, std::vector<std::string> flags);
  void AddMember(Place place, std::vector<std::string> flags = {});

  EventLoop& loop_;
  LockedDirectory& out_;
  std::string executable_ = OwnExecutable();
  // The coordinator's, held so that it comes back at the same address.
  Fd grpc_port_;
  Fd http_port_;
  std::string page_address_;
  uint32_t workers_ = 0;
  uint32_t trainers_per_worker_ = 1;
  std::map<Place, Member> members_;
  std::string published_;
};

}  // namespace paceline
