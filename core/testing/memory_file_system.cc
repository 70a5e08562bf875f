#include "core/testing/memory_file_system.h"

#include <algorithm>
#include <map>

#include "core/base/status_macros.h"

namespace paceline {
namespace {

absl::Status Missing(const std::string& path) {
  return absl::NotFoundError(path + ": no such file or directory");
}

absl::Status Refused(const std::string& path) {
  return absl::UnavailableError(path + ": the disk refuses");
}

}  // namespace

struct MemoryFileSystem::Inode {
  using Names = std::map<std::string, std::shared_ptr<Inode>>;

  static std::shared_ptr<Inode> Make(bool directory) {
    auto inode = std::make_shared<Inode>();
    if (!directory) inode->bytes = inode->synced_bytes = std::make_shared<std::string>();
    return inode;
  }
  // A null inode removes its name.
  static void Apply(const Names& change, Names& names) {
    for (const auto& [name, inode] : change) {
      names.erase(name);
      if (inode != nullptr) names.emplace(name, inode);
    }
  }

  [[nodiscard]] bool directory() const { return bytes == nullptr; }

  std::string& Edit() {
    if (bytes.use_count() > 1) bytes = std::make_shared<std::string>(*bytes);
    return *bytes;
  }
  void Change(Names change) {
    Apply(change, names);
    unsynced.push_back(std::move(change));
  }
  // Name by name, so that a loss of power can leave any part.
  void Empty(size_t keep = 0) {
    while (names.size() > keep) {
      names.begin()->second->Empty();
      Change({{names.begin()->first, nullptr}});
    }
  }
  void Sync() {
    synced_bytes = bytes;
    synced_names = names;
    unsynced.clear();
  }

  void LosePower(const Luck& luck) {
    if (bytes != synced_bytes && luck && luck(1) == 1) {
      const size_t safe = std::ranges::mismatch(*bytes, *synced_bytes).in1 - bytes->begin();
      const size_t size = safe + luck(bytes->size() - safe);
      Edit().resize(size);
    } else {
      bytes = synced_bytes;
    }
    names = synced_names;
    for (const Names& change : unsynced) {
      if (luck && luck(1) == 1) Apply(change, names);
    }
    Sync();
    for (const auto& [name, inode] : names) inode->LosePower(luck);
  }

  std::shared_ptr<Inode> Clone(std::map<const Inode*, std::shared_ptr<Inode>>& clones) const {
    std::shared_ptr<Inode>& clone = clones[this];
    if (clone != nullptr) return clone;
    clone = std::make_shared<Inode>(*this);
    const auto redirect = [&](Names& some) {
      for (auto& [name, inode] : some) {
        if (inode != nullptr) inode = inode->Clone(clones);
      }
    };
    redirect(clone->names);
    redirect(clone->synced_names);
    std::ranges::for_each(clone->unsynced, redirect);
    return clone;
  }

  // Of a file.
  std::shared_ptr<std::string> bytes;
  std::shared_ptr<std::string> synced_bytes;
  // Of a directory. Each unsynced change survives whole or not at all.
  Names names;
  Names synced_names;
  std::vector<Names> unsynced;
};

class MemoryFileSystem::OpenFile final : public File {
 public:
  OpenFile(const MemoryFileSystem& files, std::string path, std::shared_ptr<Inode> inode)
      : files_(files), path_(std::move(path)), inode_(std::move(inode)) {}

  [[nodiscard]] const std::string& path() const override { return path_; }
  [[nodiscard]] uint64_t size() const override { return inode_->bytes->size(); }

  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    RETURN_IF_ERROR(files_.Begin(Operation::kRead, path_));
    if (offset > size() || out.size() > size() - offset) {
      return absl::DataLossError(path_ + " ends too soon");
    }
    inode_->bytes->copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
    return absl::OkStatus();
  }

  absl::Status Append(std::span<const std::byte> bytes) override {
    const Fate fate = files_.Ask(Operation::kGrow, path_);
    if (fate == Fate::kFail) return Refused(path_);
    inode_->Edit().append(reinterpret_cast<const char*>(bytes.data()),
                          fate == Fate::kSucceed ? bytes.size() : bytes.size() / 2);
    return fate == Fate::kSucceed ? absl::OkStatus() : Refused(path_);
  }

  absl::Status Truncate(uint64_t size) override {
    RETURN_IF_ERROR(files_.Begin(Operation::kChange, path_));
    inode_->Edit().resize(size);
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    RETURN_IF_ERROR(files_.Begin(Operation::kSync, path_));
    inode_->Sync();
    return absl::OkStatus();
  }

 private:
  const MemoryFileSystem& files_;
  std::string path_;
  std::shared_ptr<Inode> inode_;
};

MemoryFileSystem::MemoryFileSystem() : root_(Inode::Make(/*directory=*/true)) {}

absl::StatusOr<std::unique_ptr<File>> MemoryFileSystem::Open(const std::string& path, Mode mode) {
  RETURN_IF_ERROR(Begin(mode == Mode::kRead ? Operation::kRead : Operation::kGrow, path));
  Entry entry = Find(path);
  if (entry.inode == nullptr) {
    if (mode == Mode::kRead || entry.directory == nullptr) return Missing(path);
    entry.inode = Inode::Make(/*directory=*/false);
    entry.directory->Change({{entry.name, entry.inode}});
  }
  if (entry.inode->directory()) return absl::UnavailableError(path + " is a directory");
  if (mode == Mode::kReplace) entry.inode->Edit().clear();
  return std::make_unique<OpenFile>(*this, path, std::move(entry.inode));
}

absl::StatusOr<std::vector<std::string>> MemoryFileSystem::List(const std::string& directory) {
  RETURN_IF_ERROR(Begin(Operation::kRead, directory));
  const Entry entry = Find(directory);
  if (entry.inode == nullptr || !entry.inode->directory()) return Missing(directory);
  std::vector<std::string> names;
  names.reserve(entry.inode->names.size());
  for (const auto& [name, inode] : entry.inode->names) names.push_back(name);
  return names;
}

absl::Status MemoryFileSystem::MakeDirectory(const std::string& path) {
  RETURN_IF_ERROR(Begin(Operation::kGrow, path));
  const Entry entry = Find(path);
  if (entry.inode != nullptr) return entry.inode->directory() ? absl::OkStatus() : Refused(path);
  if (entry.directory == nullptr) return Missing(path);
  entry.directory->Change({{entry.name, Inode::Make(/*directory=*/true)}});
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::Rename(const std::string& from, const std::string& to) {
  RETURN_IF_ERROR(Begin(Operation::kChange, from));
  const Entry source = Find(from);
  const Entry target = Find(to);
  if (source.inode == nullptr || source.directory == nullptr) return Missing(from);
  if (target.directory == nullptr) return Missing(to);
  if (target.inode != nullptr && !target.inode->names.empty()) {
    return absl::UnavailableError(to + " is a directory that is not empty");
  }
  if (source.directory == target.directory) {
    source.directory->Change({{target.name, source.inode}, {source.name, nullptr}});
  } else {
    target.directory->Change({{target.name, source.inode}});
    source.directory->Change({{source.name, nullptr}});
  }
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::Remove(const std::string& path) {
  const Fate fate = Ask(Operation::kChange, path);
  const Entry entry = Find(path);
  if (fate != Fate::kFail && entry.inode != nullptr && entry.directory != nullptr) {
    entry.inode->Empty(/*keep=*/fate == Fate::kSucceed ? 0 : entry.inode->names.size() / 2);
    if (fate == Fate::kSucceed) entry.directory->Change({{entry.name, nullptr}});
  }
  return fate == Fate::kSucceed ? absl::OkStatus() : Refused(path);
}

absl::Status MemoryFileSystem::SyncDirectory(const std::string& path) {
  RETURN_IF_ERROR(Begin(Operation::kSync, path));
  const Entry entry = Find(path);
  if (entry.inode == nullptr || !entry.inode->directory()) return Missing(path);
  entry.inode->Sync();
  return absl::OkStatus();
}

void MemoryFileSystem::LosePower(const Luck& luck) { root_->LosePower(luck); }

std::unique_ptr<MemoryFileSystem> MemoryFileSystem::Clone() const {
  std::map<const Inode*, std::shared_ptr<Inode>> clones;
  auto clone = std::make_unique<MemoryFileSystem>();
  clone->root_ = root_->Clone(clones);
  return clone;
}

void MemoryFileSystem::Put(const std::string& path, std::string bytes) {
  const auto link = [](const Entry& entry, const std::shared_ptr<Inode>& inode) {
    for (Inode::Names& change : entry.directory->unsynced) change.erase(entry.name);
    entry.directory->names[entry.name] = entry.directory->synced_names[entry.name] = inode;
  };
  for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    const Entry parent = Find(std::string_view(path).substr(0, end));
    if (parent.inode == nullptr) link(parent, Inode::Make(/*directory=*/true));
  }
  const std::shared_ptr<Inode> file = Inode::Make(/*directory=*/false);
  file->Edit() = std::move(bytes);
  file->Sync();
  link(Find(path), file);
}

std::optional<std::string_view> MemoryFileSystem::Peek(const std::string& path) const {
  const Entry entry = Find(path);
  if (entry.inode == nullptr || entry.inode->directory()) return std::nullopt;
  return *entry.inode->bytes;
}

std::optional<std::string_view> MemoryFileSystem::PeekDurable(const std::string& path) const {
  const Entry entry = Find(path, /*durable=*/true);
  if (entry.inode == nullptr || entry.inode->directory()) return std::nullopt;
  return *entry.inode->synced_bytes;
}

MemoryFileSystem::Entry MemoryFileSystem::Find(std::string_view path, bool durable) const {
  Entry entry{.inode = root_};
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(name.size() + 1, path.size()));
    if (name.empty() || name == ".") continue;
    if (entry.inode == nullptr || !entry.inode->directory()) return {};
    entry.directory = entry.inode.get();
    entry.name = name;
    const Inode::Names& names = durable ? entry.directory->synced_names : entry.directory->names;
    const auto found = names.find(entry.name);
    entry.inode = found == names.end() ? nullptr : found->second;
  }
  return entry;
}

MemoryFileSystem::Fate MemoryFileSystem::Ask(Operation operation, const std::string& path) const {
  return interceptor_ ? interceptor_(operation, path) : Fate::kSucceed;
}

absl::Status MemoryFileSystem::Begin(Operation operation, const std::string& path) const {
  return Ask(operation, path) == Fate::kSucceed ? absl::OkStatus() : Refused(path);
}

}  // namespace paceline
