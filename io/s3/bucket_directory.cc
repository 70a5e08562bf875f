#include "io/s3/bucket_directory.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <stop_token>
#include <utility>

#include "core/base/status_macros.h"
#include "io/posix/event_loop.h"
#include "io/s3/pages.h"
#include "io/s3/run_keys.h"

namespace paceline::s3 {
namespace {

// A file's end stays in the index until it is longer than this.
constexpr size_t kMaxTailBytes = 64 << 10;
constexpr int kPublishAttempts = 4;
constexpr Duration kTick = kLeaseInterval / 4;

// Calls `work` again and again, with pauses, until the thread is stopped.
std::jthread Repeat(std::function<void()> work) {
  return std::jthread([work = std::move(work)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); })) work();
  });
}

bool IsWithin(const std::string& path, const std::string& folder) {
  return path == folder || path.starts_with(folder + "/");
}

std::set<std::string> RunsIn(const pb::BucketIndex& index) {
  std::set<std::string> keys;
  for (const pb::BucketIndex::File& file : index.files()) {
    for (const pb::BucketIndex::Run& run : file.runs()) keys.insert(run.key());
  }
  return keys;
}

// A refusal, too, may pass, as when credentials are renewed.
absl::Status AsPassing(const absl::Status& status) {
  const bool is_final = status.ok() || absl::IsCancelled(status) || absl::IsAborted(status);
  return is_final ? status : absl::UnavailableError(status.message());
}

}  // namespace

class BucketDirectory::Claim {
 public:
  explicit Claim(BucketDirectory& directory) : directory_(directory) {
    const std::scoped_lock lock(directory_.mutex_);
    key_ = RunKey{directory_.term_, directory_.writer_, directory_.runs_++}.ToString();
    directory_.claimed_.insert(key_);
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    const std::scoped_lock lock(directory_.mutex_);
    directory_.claimed_.erase(key_);
    if (!is_settled_) directory_.has_garbage_ = true;
  }

  [[nodiscard]] const std::string& key() const { return key_; }
  // A file has the run now, or there is no object.
  void Settle() { is_settled_ = true; }

 private:
  BucketDirectory& directory_;
  std::string key_;
  bool is_settled_ = false;
};

class BucketDirectory::Log final : public File {
 public:
  Log(BucketDirectory& directory, std::shared_ptr<Node> node, std::string url)
      : directory_(directory), node_(std::move(node)), url_(std::move(url)) {}

  [[nodiscard]] const std::string& path() const override { return url_; }
  [[nodiscard]] uint64_t size() const override { return Reader()->size(); }
  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    return Reader()->Read(offset, out);
  }
  absl::Status Append(std::span<const std::byte> bytes) override {
    directory_.Change([&] {
      node_->content.mutable_tail()->append(reinterpret_cast<const char*>(bytes.data()),
                                            bytes.size());
    });
    return absl::OkStatus();
  }
  absl::Status Truncate(uint64_t size) override {
    directory_.Change([&] {
      pb::BucketIndex::File kept;
      for (const pb::BucketIndex::Run& run : node_->content.runs()) {
        if (size == 0) break;
        *kept.add_runs() = run;
        kept.mutable_runs()->rbegin()->set_bytes(std::min(size, run.bytes()));
        size -= std::min(size, run.bytes());
      }
      kept.set_tail(node_->content.tail().substr(0, size));
      node_->content = std::move(kept);
      ++node_->truncations;
    });
    return absl::OkStatus();
  }
  absl::Status Sync() override { return directory_.Sync(*node_); }

 private:
  [[nodiscard]] std::unique_ptr<File> Reader() const {
    const std::scoped_lock lock(directory_.mutex_);
    return ReadStored(directory_.bucket_, node_->content, url_);
  }

  BucketDirectory& directory_;
  std::shared_ptr<Node> node_;
  std::string url_;
};

class BucketDirectory::Blob final : public File {
 public:
  Blob(BucketDirectory& directory, std::shared_ptr<Node> node, std::string url)
      : directory_(directory), node_(std::move(node)), url_(std::move(url)) {}

  [[nodiscard]] const std::string& path() const override { return url_; }
  [[nodiscard]] uint64_t size() const override { return run_.size(); }
  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    return run_.Read(offset, out);
  }
  absl::Status Append(std::span<const std::byte> bytes) override { return run_.Append(bytes); }
  absl::Status Truncate(uint64_t size) override { return run_.Truncate(size); }
  absl::Status Sync() override {
    if (run_.size() > kMaxTailBytes) {
      RETURN_IF_ERROR(run_.Sync());
      RETURN_IF_ERROR(Adopt(run_.size()));
    } else {
      directory_.Change([&] { node_->content.set_tail(run_.pending()); });
      claim_.Settle();
    }
    return directory_.Sync(*node_);
  }

  [[nodiscard]] std::string address() const override { return run_.path(); }
  absl::Status Adopt(uint64_t size) override {
    directory_.Change([&] {
      node_->content.Clear();
      *node_->content.add_runs() = PagedRun(claim_.key(), size);
    });
    claim_.Settle();
    return absl::OkStatus();
  }

 private:
  BucketDirectory& directory_;
  std::shared_ptr<Node> node_;
  std::string url_;
  Claim claim_{directory_};
  RunWriter run_{directory_.bucket_, claim_.key()};
};

absl::StatusOr<std::unique_ptr<BucketDirectory>> BucketDirectory::Take(
    const Bucket& bucket, const FencedDirectory::Tenure& tenure, const Timeouts& timeouts) {
  ASSIGN_OR_RETURN(Lease lease, Lease::Take(bucket.WithPatience(timeouts.store_call), tenure));
  return std::unique_ptr<BucketDirectory>(new BucketDirectory(
      bucket.WithPatience(timeouts.store_transfer), std::move(lease), timeouts));
}

BucketDirectory::BucketDirectory(Bucket bucket, Lease lease, const Timeouts& timeouts)
    : bucket_(std::move(bucket)),
      timeouts_(timeouts),
      term_(lease.index().term()),
      writer_(lease.index().writer()),
      lease_(std::move(lease)),
      directories_(lease_.index().directories().begin(), lease_.index().directories().end()),
      last_commit_(EventLoop::Now()),
      indexed_(RunsIn(lease_.index())) {
  for (const pb::BucketIndex::File& file : lease_.index().files()) {
    files_[file.path()] = std::make_shared<Node>(Node{.content = file, .is_listed = true});
  }
  renewer_ = Repeat([this] { RenewLease(); });
  sweeper_ = Repeat([this] { Sweep().IgnoreError(); });
}

BucketDirectory::~BucketDirectory() {
  sweeper_ = {};
  renewer_ = {};
  if (Commit(/*forced=*/true, /*released=*/true).ok()) Sweep().IgnoreError();
}

absl::StatusOr<std::unique_ptr<File>> BucketDirectory::Open(const std::string& path, Mode mode) {
  const std::string url = bucket_.UrlOf(path);
  if (mode == Mode::kRead) {
    const std::scoped_lock lock(mutex_);
    if (!files_.contains(path)) return absl::NotFoundError(url + " does not exist");
    return ReadStored(bucket_, files_[path]->content, url);
  }
  std::shared_ptr<Node> node;
  Change([&] {
    if (mode == Mode::kReplace || !files_.contains(path)) files_[path] = std::make_shared<Node>();
    node = files_[path];
  });
  if (mode == Mode::kAppend) return std::make_unique<Log>(*this, std::move(node), url);
  return std::make_unique<Blob>(*this, std::move(node), url);
}

absl::StatusOr<std::vector<std::string>> BucketDirectory::List(const std::string& directory) {
  return ListIn(Contents(), directory);
}

absl::Status BucketDirectory::MakeDirectory(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  if (directories_.insert(path).second) ++version_;
  return absl::OkStatus();
}

absl::Status BucketDirectory::Rename(const std::string& from, const std::string& to) {
  const std::scoped_lock lock(mutex_);
  bool found = false;
  for (const auto& [path, node] : std::map(files_)) {
    if (!IsWithin(path, from)) continue;
    files_.erase(path);
    files_[to + path.substr(from.size())] = node;
    found = true;
  }
  for (const std::string& path : std::set(directories_)) {
    if (!IsWithin(path, from)) continue;
    directories_.erase(path);
    directories_.insert(to + path.substr(from.size()));
    found = true;
  }
  if (!found) return absl::NotFoundError(bucket_.UrlOf(from) + " does not exist");
  ++version_;
  return absl::OkStatus();
}

absl::Status BucketDirectory::Remove(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const size_t files =
      std::erase_if(files_, [&](auto& file) { return IsWithin(file.first, path); });
  const size_t folders =
      std::erase_if(directories_, [&](auto& each) { return IsWithin(each, path); });
  if (files + folders > 0) ++version_;
  if (files > 0) has_garbage_ = true;
  return absl::OkStatus();
}

absl::Status BucketDirectory::SyncDirectory(const std::string& /*path*/) { return Commit(); }

absl::Status BucketDirectory::CheckInPlace() {
  const std::scoped_lock lock(mutex_);
  return absl::IsUnavailable(last_error_) ? absl::OkStatus() : last_error_;
}

// It replaces only a version that was there before the lease was last confirmed, and so never a
// successor's.
absl::Status BucketDirectory::Publish(const std::string& path, File& source) {
  const bool is_small = source.size() <= kMaxTailBytes;
  const Bucket bucket = is_small ? bucket_.WithPatience(timeouts_.store_call) : bucket_;
  // After an answer that was lost, the object in the way is its own.
  absl::StatusOr<bool> written = false;
  for (int attempt = 0; attempt < kPublishAttempts && written.ok() && !*written; ++attempt) {
    const absl::StatusOr<Bucket::Version> old = bucket.Head(path);
    if (!absl::IsNotFound(old.status())) RETURN_IF_ERROR(AsPassing(old.status()));
    RETURN_IF_ERROR(Commit(/*forced=*/true));
    written = bucket.UploadIf(path, source, old.ok() ? old->etag : "");
  }
  RETURN_IF_ERROR(AsPassing(written.status()));
  if (!*written) return absl::UnavailableError(bucket.UrlOf(path) + " keeps changing");
  Change([&] {
    pb::BucketIndex::Run& run = *(files_[path] = std::make_shared<Node>())->content.add_runs();
    run.set_key(path);
    run.set_bytes(source.size());
  });
  return absl::OkStatus();
}

absl::Status BucketDirectory::Withdraw(const std::string& path) {
  RETURN_IF_ERROR(Remove(path));
  RETURN_IF_ERROR(Commit(/*forced=*/true));
  return AsPassing(bucket_.WithPatience(timeouts_.store_call).Delete({&path, 1}));
}

pb::BucketIndex BucketDirectory::Contents() {
  const std::scoped_lock lock(mutex_);
  return ContentsLocked();
}

pb::BucketIndex BucketDirectory::ContentsLocked() const {
  pb::BucketIndex index;
  for (const auto& [path, node] : files_) (*index.add_files() = node->content).set_path(path);
  index.mutable_directories()->Assign(directories_.begin(), directories_.end());
  return index;
}

void BucketDirectory::Change(const std::function<void()>& change) {
  const std::scoped_lock lock(mutex_);
  change();
  ++version_;
}

// A file without a durable name becomes durable with that name.
absl::Status BucketDirectory::Sync(const Node& node) {
  std::unique_lock lock(mutex_);
  const bool is_listed = node.is_listed;
  lock.unlock();
  return is_listed ? Commit() : absl::OkStatus();
}

absl::Status BucketDirectory::Commit(bool forced, bool released) {
  // By the wall clock, since glibc 2.28 can wait for a mutex by no other.
  const std::unique_lock committing(committing_,
                                    std::chrono::system_clock::now() + timeouts_.store_call);
  std::unique_lock lock(mutex_);
  // The event loop syncs too. It must not wait for a store that is away several times in a row.
  const bool has_just_failed = EventLoop::Now() < last_commit_ + timeouts_.heartbeat;
  if (!last_error_.ok() && (has_just_failed || !committing || !absl::IsUnavailable(last_error_))) {
    return last_error_;
  }
  if (!committing) return absl::UnavailableError(bucket_.UrlOf(kIndexKey) + " is slow to write");
  if (!forced && version_ == stored_version_) return absl::OkStatus();
  lock.unlock();
  absl::Status status = SealTails();

  lock.lock();
  const uint64_t version = version_;
  pb::BucketIndex index = ContentsLocked();
  index.set_released(released);
  const std::set<std::string> runs = RunsIn(index);
  indexed_.insert(runs.begin(), runs.end());
  for (const auto& [path, node] : files_) node->is_listed = true;
  lock.unlock();
  if (status.ok()) status = AsPassing(lease_.Write(std::move(index)));

  lock.lock();
  last_commit_ = EventLoop::Now();
  last_error_ = status;
  RETURN_IF_ERROR(status);
  stored_version_ = version;
  if (std::exchange(indexed_, runs) != runs) has_garbage_ = true;
  return absl::OkStatus();
}

absl::Status BucketDirectory::SealTails() {
  std::vector<std::pair<std::shared_ptr<Node>, Node>> long_ones;  // Each with a copy.
  std::unique_lock lock(mutex_);
  for (const auto& [path, node] : files_) {
    if (node->content.tail().size() > kMaxTailBytes) long_ones.emplace_back(node, *node);
  }
  lock.unlock();
  for (const auto& [node, copy] : long_ones) {
    Claim claim(*this);
    RunWriter run(bucket_.WithPatience(timeouts_.store_call), claim.key());
    RETURN_IF_ERROR(run.Append(AsBytes(copy.content.tail())));
    RETURN_IF_ERROR(run.Sync());
    const std::scoped_lock sealing(mutex_);
    if (node->truncations != copy.truncations) continue;
    *node->content.add_runs() = PagedRun(claim.key(), run.size());
    node->content.mutable_tail()->erase(0, run.size());
    claim.Settle();
  }
  return absl::OkStatus();
}

// A successor's index starts from one of this coordinator's, and adds only runs of a later term. So
// even a sweep that comes after a takeover deletes nothing that is needed.
absl::Status BucketDirectory::Sweep() {
  std::unique_lock lock(mutex_);
  if (!last_error_.ok() || !std::exchange(has_garbage_, false)) return absl::OkStatus();
  std::set<std::string> needed = RunsIn(ContentsLocked());
  needed.insert(indexed_.begin(), indexed_.end());
  needed.insert(claimed_.begin(), claimed_.end());
  const uint64_t begun = runs_;
  lock.unlock();

  absl::Status status = DeleteRuns(bucket_, [&](const RunKey& run) {
    const bool is_known = run.term < term_ || (run.writer == writer_ && run.number < begun);
    return is_known && !needed.contains(run.ToString());
  });
  lock.lock();
  if (!status.ok()) has_garbage_ = true;
  return status;
}

void BucketDirectory::RenewLease() {
  std::unique_lock lock(mutex_);
  const bool is_due = EventLoop::Now() + kTick >= last_commit_ + kLeaseInterval;
  lock.unlock();
  if (is_due) Commit(/*forced=*/true).IgnoreError();
}

}  // namespace paceline::s3
