// The objects under one prefix of a bucket, through S3's API. Keys are relative to that prefix.
//
// A call tries again by itself after throttling, a server's error, a cut connection or expired
// credentials. Errors name the object's URL. They are NotFound for a missing object, Unavailable
// for what may pass, and PermissionDenied for the rest. Any thread may call it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "core/checkpoint/file_system.h"
#include "core/spec/s3_url.h"
#include "io/s3/client.h"

namespace paceline::s3 {

// How many requests one file has under way. One connection gets well under 100 MB/s from S3.
inline constexpr size_t kConnections = 8;

// Calls work(0) to work(count - 1) on up to kConnections threads, until one fails.
absl::Status InParallel(size_t count, const std::function<absl::Status(size_t)>& work);

// Copies share their connections and credentials.
class Bucket {
 public:
  struct Object {
    std::string body;
    std::string etag;
  };
  struct Version {
    uint64_t size = 0;
    std::string etag;
  };
  struct Listing {
    std::vector<std::string> keys;
    std::vector<std::string> folders;  // Each with a slash at its end.
  };

  // Sends nothing yet. A call fails once it has got nowhere for `patience`, or for half as long
  // again if the store is silent, and soon after `stop`.
  static absl::StatusOr<Bucket> Open(const std::string& url, Duration patience,
                                     std::stop_token stop = {});
  [[nodiscard]] Bucket WithPatience(Duration patience) const;
  // For another prefix of the same bucket.
  [[nodiscard]] Bucket At(std::string prefix) const;

  [[nodiscard]] std::string UrlOf(std::string_view key = "") const;

  [[nodiscard]] absl::StatusOr<Object> Get(const std::string& key) const;
  // Fails with DataLoss if the object ends before `out` is full, and with FailedPrecondition if it
  // no longer has an `etag` that is given.
  [[nodiscard]] absl::Status Read(const std::string& key, uint64_t offset, std::span<std::byte> out,
                                  const std::string& etag) const;
  [[nodiscard]] absl::StatusOr<Version> Head(const std::string& key) const;
  // All that begin with `start`. With `one_level`, those in deeper folders are not listed singly.
  [[nodiscard]] absl::StatusOr<Listing> List(const std::string& start, bool one_level) const;

  [[nodiscard]] absl::Status Put(const std::string& key, std::string_view body) const;
  // Only if the object has that ETag or, if that is empty, does not exist. Returns the new ETag, or
  // nothing if the condition did not hold, as also after an attempt whose answer was lost.
  [[nodiscard]] absl::StatusOr<std::optional<std::string>> PutIf(const std::string& key,
                                                                 std::string_view body,
                                                                 const std::string& etag) const;
  // The same for a file of any size. Returns whether the condition held.
  [[nodiscard]] absl::StatusOr<bool> UploadIf(const std::string& key, File& file,
                                              const std::string& etag) const;
  // Succeeds for those that do not exist.
  [[nodiscard]] absl::Status Delete(std::span<const std::string> keys) const;

 private:
  Bucket(std::shared_ptr<Client> client, S3Url url, Duration patience);

  [[nodiscard]] std::string WholeKey(std::string_view key) const;
  // `action` is for errors.
  [[nodiscard]] absl::StatusOr<Curl::Reply> Send(std::string_view action, Client::Call call) const;
  [[nodiscard]] absl::Status UploadParts(const std::string& key, const std::string& upload,
                                         File& file, const std::string& etag) const;

  std::shared_ptr<Client> client_;
  S3Url url_;
  Duration patience_;
};

}  // namespace paceline::s3
