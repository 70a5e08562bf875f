// Takes the place of NCCL. Every call that may be in progress is, for a few polls. See machine.h.
#include <nccl.h>

#include <cstring>
#include <list>
#include <memory>
#include <span>

#include "trainer/device/cuda/fakes/machine.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

using paceline::device::cuda::fakes::CurrentGpu;
using paceline::device::cuda::fakes::Locked;
using paceline::device::cuda::fakes::Work;

namespace {

constexpr int kPollsInProgress = 3;
constexpr size_t kBufferBytes = 100 << 20;  // That a communicator takes of its GPU.

struct Meeting {
  std::set<int> gpus;
  std::map<std::pair<int, int>, std::deque<std::string>> mail;  // By sender and receiver.
};

struct Piece {
  int peer = 0;
  void* data = nullptr;
  size_t bytes = 0;
};

// What one kernel does.
struct Operation {
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Piece> sends;
  std::list<Piece> receives;
  bool adds = false;
};

}  // namespace

struct ncclComm {
  Meeting* meeting = nullptr;
  int rank = 0;
  int ranks = 0;
  int polls_left = kPollsInProgress;
  ncclResult_t state = ncclInProgress;
  bool aborted = false;
  bool is_gone = false;                // Its abort is over.
  std::shared_ptr<Operation> pending;  // Not yet on its stream.
};

namespace {

// Under the machine's lock. Communicators are kept, to notice their use after an abort.
std::map<std::string, Meeting> meetings;
std::list<ncclComm> communicators;
std::string last_complaint;

thread_local std::shared_ptr<Operation> open_group;
thread_local const ncclComm* threads_last = nullptr;

ncclResult_t Offend(Locked& machine, const std::string& offence) {
  machine->offences.push_back(offence);
  return ncclInvalidUsage;
}

ncclResult_t MaybeFail(Locked& machine, const std::string& function) {
  const auto failure = static_cast<ncclResult_t>(machine->TakeFailure(function));
  if (failure != ncclSuccess) last_complaint = "trouble in " + function;
  return failure;
}

ncclResult_t Admit(Locked& machine, const std::string& function, ncclComm_t comm) {
  if (comm->aborted) return Offend(machine, function + " after an abort");
  if (comm->state != ncclSuccess) return Offend(machine, function + " before a success");
  return MaybeFail(machine, function);
}

bool Attempt(Operation& operation, std::vector<std::string>& offences) {
  const ncclComm& comm = *operation.comm;
  if (comm.aborted) return true;
  for (const Piece& piece : std::exchange(operation.sends, {})) {
    comm.meeting->mail[{comm.rank, piece.peer}].emplace_back(static_cast<char*>(piece.data),
                                                             piece.bytes);
  }
  std::erase_if(operation.receives, [&](const Piece& piece) {
    auto& mail = comm.meeting->mail[{piece.peer, comm.rank}];
    if (mail.empty()) return false;
    if (mail.front().size() != piece.bytes) {
      offences.emplace_back("a send and its receive differ in size");
    } else if (operation.adds) {
      const auto* theirs = reinterpret_cast<const float*>(mail.front().data());
      for (float& ours : std::span(static_cast<float*>(piece.data), piece.bytes / sizeof(float))) {
        ours += *theirs++;
      }
    } else {
      std::memcpy(piece.data, mail.front().data(), piece.bytes);
    }
    mail.pop_front();
    return true;
  });
  return operation.receives.empty();
}

bool HasAPeerTwice(const auto& pieces) {
  std::set<int> peers;
  for (const Piece& piece : pieces) peers.insert(piece.peer);
  return peers.size() < pieces.size();
}

ncclResult_t Submit(Locked& machine, const std::shared_ptr<Operation>& operation) {
  ncclComm& comm = *operation->comm;
  machine->QueueOf(operation->stream).reserved = true;
  comm.pending = operation;
  comm.polls_left = kPollsInProgress;
  return comm.state = ncclInProgress;
}

ncclResult_t Join(Locked& machine, const std::string& function, ncclDataType_t type, int peer,
                  ncclComm_t comm, cudaStream_t stream) {
  if (!open_group) return Offend(machine, function + " outside a group, which may deadlock");
  if (type != ncclUint8) return Offend(machine, function + " of a type that is not faked");
  if (peer < 0 || peer >= comm->ranks) return Offend(machine, function + " with no such peer");
  if (const ncclResult_t result = Admit(machine, function, comm)) return result;
  open_group->comm = comm;
  open_group->stream = stream;
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = Locked()->nccl_version;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "a fake remote error" : "a fake error";
}

const char* ncclGetLastError(ncclComm_t) { return last_complaint.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  Locked machine;
  // With zeros and high bytes, like a real one.
  for (size_t i = 0; i < sizeof id->internal; ++i) id->internal[i] = static_cast<char>(i * 6);
  const size_t serial = meetings.size();
  std::memcpy(id->internal, &serial, sizeof serial);
  meetings[std::string(id->internal, sizeof id->internal)] = {};
  return MaybeFail(machine, "ncclGetUniqueId");
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  Locked machine;
  const auto meeting = meetings.find(std::string(id.internal, sizeof id.internal));
  if (meeting == meetings.end()) return Offend(machine, "an id that NCCL did not make");
  if (open_group) return Offend(machine, "a start inside a group");
  if (config->magic != 0xcafebeef || config->size != sizeof *config || config->blocking != 0) {
    return Offend(machine, "a communicator that may block");
  }
  if (CurrentGpu() < 0 || !meeting->second.gpus.insert(CurrentGpu()).second) {
    return Offend(machine, "a rank without a GPU of its own");
  }
  if (threads_last != nullptr && threads_last->aborted && !threads_last->is_gone) {
    return Offend(machine, "a start on a thread whose last communicator is still being aborted");
  }
  if (machine->free_bytes < kBufferBytes) return ncclUnhandledCudaError;
  threads_last = *comm = &communicators.emplace_back(ncclComm{&meeting->second, rank, ranks});
  ++machine->resources;
  if (const ncclResult_t failure = MaybeFail(machine, "ncclCommInitRankConfig")) {
    (*comm)->state = failure;
  }
  return (*comm)->state;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  Locked machine;
  if (comm->aborted) return Offend(machine, "ncclCommGetAsyncError after an abort");
  if (const ncclResult_t failure = MaybeFail(machine, "a link")) comm->state = failure;
  if (comm->state == ncclInProgress && std::ssize(comm->meeting->gpus) == comm->ranks &&
      --comm->polls_left == 0) {
    comm->state = ncclSuccess;
    if (const auto operation = std::exchange(comm->pending, nullptr)) {
      machine->QueueOf(operation->stream).reserved = false;
      machine->Put(operation->stream, Work{.attempt =
                                               [operation, &offences = machine->offences] {
                                                 return Attempt(*operation, offences);
                                               },
                                           .waits_for_peers = true});
    }
  }
  *state = comm->state;
  return MaybeFail(machine, "ncclCommGetAsyncError");
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Locked machine;
  if (std::exchange(comm->aborted, true)) return Offend(machine, "a second abort");
  if (comm->pending) machine->QueueOf(comm->pending->stream).reserved = false;
  machine.WaitUntil([&] { return !machine->abort_waits; });
  comm->is_gone = true;
  --machine->resources;
  return MaybeFail(machine, "ncclCommAbort");
}

ncclResult_t ncclGroupStart() {
  Locked machine;
  if (open_group) return Offend(machine, "a group was left open");
  if (const ncclResult_t failure = MaybeFail(machine, "ncclGroupStart")) return failure;
  open_group = std::make_shared<Operation>();
  ++machine->groups;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  Locked machine;
  const auto operation = std::exchange(open_group, nullptr);
  if (!operation) return Offend(machine, "ncclGroupEnd without a group");
  if (const ncclResult_t failure = MaybeFail(machine, "ncclGroupEnd")) return failure;
  if (HasAPeerTwice(operation->sends) || HasAPeerTwice(operation->receives)) {
    return Offend(machine, "several transfers with one peer in a group, which may hang");
  }
  return operation->comm == nullptr ? ncclSuccess : Submit(machine, operation);
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  Locked machine;
  const ncclResult_t result = Join(machine, "ncclSend", type, peer, comm, stream);
  if (result == ncclSuccess) open_group->sends.push_back({peer, const_cast<void*>(data), count});
  return result;
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  Locked machine;
  const ncclResult_t result = Join(machine, "ncclRecv", type, peer, comm, stream);
  if (result == ncclSuccess) open_group->receives.push_back({peer, data, count});
  return result;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t how, ncclComm_t comm, cudaStream_t stream) {
  Locked machine;
  if (from != to || type != ncclFloat32 || how != ncclSum || open_group) {
    return Offend(machine, "an all-reduce that is not faked");
  }
  if (const ncclResult_t result = Admit(machine, "ncclAllReduce", comm)) return result;
  const auto operation =
      std::make_shared<Operation>(Operation{.comm = comm, .stream = stream, .adds = true});
  for (int peer = 0; peer < comm->ranks; ++peer) {
    if (peer == comm->rank) continue;
    operation->sends.push_back({peer, to, count * sizeof(float)});
    operation->receives.push_back({peer, to, count * sizeof(float)});
  }
  return Submit(machine, operation);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
