// Where checkpoints are kept: named bundles of blobs, each of which appears and goes as a whole.
//
// Errors are those of core/checkpoint/file_system.h. Calls come from one thread at a time.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/checkpoint/file_system.h"

namespace paceline {

class BlobStore {
 public:
  // A bundle that nobody can see yet. If it is dropped before Publish(), nothing of it stays.
  class Upload {
   public:
    virtual ~Upload() = default;
    // For a large blob. The caller appends to it, and syncs it.
    virtual absl::StatusOr<std::unique_ptr<File>> Create(std::string_view blob) = 0;
    virtual absl::Status Put(std::string_view blob, std::string_view text) = 0;
    // Replaces any bundle of that name. Durable on return.
    virtual absl::Status Publish(const std::string& bundle) = 0;
  };

  virtual ~BlobStore() = default;

  // The bundles, and any other names that the store has.
  virtual absl::StatusOr<std::vector<std::string>> List() = 0;
  virtual absl::StatusOr<std::unique_ptr<File>> Open(const std::string& bundle,
                                                     std::string_view blob) = 0;
  // There is one upload at a time.
  virtual absl::StatusOr<std::unique_ptr<Upload>> Begin() = 0;
  // Replaces any bundle of the new name.
  virtual absl::Status Rename(const std::string& bundle, const std::string& to) = 0;
  // Succeeds if there is no such bundle.
  virtual absl::Status Remove(const std::string& bundle) = 0;
  // For messages, and for users to name the bundle by.
  [[nodiscard]] virtual std::string PathOf(const std::string& bundle) const = 0;
};

// Keeps each bundle as a folder in `directory`. If that is empty, a bundle's name is its path.
std::shared_ptr<BlobStore> StoreInFolder(FileSystem& files, std::string directory);

}  // namespace paceline
