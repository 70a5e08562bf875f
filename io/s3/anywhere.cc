#include "io/s3/anywhere.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/status_macros.h"
#include "core/runtime/timeouts.h"
#include "io/posix/disk.h"
#include "io/s3/index.h"
#include "io/s3/pages.h"

namespace paceline {
namespace {

absl::Status ReadOnly(const std::string& url) {
  return absl::FailedPreconditionError("cannot write " + url + ": give a local path");
}

}  // namespace

class Anywhere::Reader {
 public:
  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& url) {
    ASSIGN_OR_RETURN(const Place place, Locate(url));
    for (const pb::BucketIndex::File& file : place.index->files()) {
      if (file.path() == place.path) return s3::ReadStored(place.bucket, file, url);
    }
    if (place.path.empty()) return absl::NotFoundError(url + " is not a file");
    ASSIGN_OR_RETURN(const s3::Bucket::Version version, place.bucket.Head(place.path));
    pb::BucketIndex::File object;
    object.add_runs()->set_key(place.path);
    object.mutable_runs(0)->set_bytes(version.size);
    return s3::ReadStored(place.bucket, std::move(object), url, version.etag);
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& url) {
    std::erase_if(indexes_, [](const auto& known) {
      return known.second.term() > 0 && !known.second.released();
    });
    ASSIGN_OR_RETURN(const Place place, Locate(url));
    if (auto names = s3::ListIn(*place.index, place.path); names.ok() && place.index->term() > 0) {
      return names;
    }
    const std::string start = place.path.empty() ? "" : place.path + "/";
    ASSIGN_OR_RETURN(const s3::Bucket::Listing listing,
                     place.bucket.List(start, /*one_level=*/true));
    std::vector<std::string> names;
    for (const std::vector<std::string>& keys : {listing.keys, listing.folders}) {
      for (const std::string& key : keys) {
        const std::string name = key.substr(std::min(start.size(), key.size()));
        if (!name.empty()) names.push_back(name.substr(0, name.find('/')));
      }
    }
    if (names.empty()) return absl::NotFoundError("there is nothing under " + url);
    return names;
  }

 private:
  // A URL, as a path within the job that it belongs to. Outside any, the index is empty.
  struct Place {
    s3::Bucket bucket;
    const pb::BucketIndex* index;
    std::string path;
  };

  absl::StatusOr<Place> Locate(const std::string& text) {
    ASSIGN_OR_RETURN(const S3Url url, ParseS3Url(text));
    if (!buckets_.contains(url.bucket)) {
      ASSIGN_OR_RETURN(s3::Bucket bucket, s3::Bucket::Open(text, Timeouts().store_transfer));
      buckets_.emplace(url.bucket, std::move(bucket));
    }
    const s3::Bucket& bucket = buckets_.at(url.bucket);
    // A job's paths are at most four names deep.
    std::vector<std::string> roots = {url.key};
    while (!roots.back().empty() && roots.size() <= 4) {
      const size_t slash = roots.back().rfind('/');
      roots.push_back(roots.back().substr(0, slash == std::string::npos ? 0 : slash));
    }
    // One that is known to be a job spares looking for others within it.
    const auto job = std::ranges::find_if(roots, [&](const std::string& root) {
      const auto known = indexes_.find(bucket.At(root).UrlOf());
      return known != indexes_.end() && known->second.term() > 0;
    });
    if (job != roots.end()) roots.erase(roots.begin(), job);
    for (const std::string& root : roots) {
      ASSIGN_OR_RETURN(const pb::BucketIndex* index, IndexOf(bucket.At(root), root == url.key));
      if (index->term() == 0) continue;
      const size_t skipped = std::min(url.key.size(), root.empty() ? 0 : root.size() + 1);
      return Place{bucket.At(root), index, url.key.substr(skipped)};
    }
    return Place{bucket.At(""), &pb::BucketIndex::default_instance(), url.key};
  }

  // Empty if there is none. Above the URL that the user has named, an object of that name may be
  // anybody's, and may be closed to them.
  absl::StatusOr<const pb::BucketIndex*> IndexOf(const s3::Bucket& bucket, bool is_named) {
    if (!indexes_.contains(bucket.UrlOf())) {
      absl::StatusOr<pb::BucketIndex> index =
          s3::ReadIndex(bucket.WithPatience(Timeouts().store_call));
      const absl::Status& status = index.status();
      if (!absl::IsNotFound(status) && !absl::IsPermissionDenied(status) &&
          (is_named || !absl::IsDataLoss(status))) {
        RETURN_IF_ERROR(status);
      }
      indexes_[bucket.UrlOf()] = std::move(index).value_or(pb::BucketIndex());
    }
    return &indexes_[bucket.UrlOf()];
  }

  std::map<std::string, s3::Bucket> buckets_;
  std::map<std::string, pb::BucketIndex> indexes_;  // By their jobs' URLs.
};

Anywhere::Anywhere(FileSystem& local) : local_(local), reader_(std::make_unique<Reader>()) {}

Anywhere::Anywhere()
    : disk_(std::make_unique<Disk>()), local_(*disk_), reader_(std::make_unique<Reader>()) {}

Anywhere::~Anywhere() = default;

absl::StatusOr<std::unique_ptr<File>> Anywhere::Open(const std::string& path, Mode mode) {
  if (!IsS3Url(path)) return local_.Open(path, mode);
  if (mode != Mode::kRead) return ReadOnly(path);
  const std::scoped_lock lock(mutex_);
  return reader_->Open(path);
}

absl::StatusOr<std::vector<std::string>> Anywhere::List(const std::string& directory) {
  if (!IsS3Url(directory)) return local_.List(directory);
  const std::scoped_lock lock(mutex_);
  return reader_->List(directory);
}

absl::Status Anywhere::MakeDirectory(const std::string& path) {
  return IsS3Url(path) ? ReadOnly(path) : local_.MakeDirectory(path);
}

absl::Status Anywhere::Rename(const std::string& from, const std::string& to) {
  return IsS3Url(from) ? ReadOnly(from) : local_.Rename(from, to);
}

absl::Status Anywhere::Remove(const std::string& path) {
  return IsS3Url(path) ? ReadOnly(path) : local_.Remove(path);
}

absl::Status Anywhere::SyncDirectory(const std::string& path) {
  return IsS3Url(path) ? absl::OkStatus() : local_.SyncDirectory(path);
}

}  // namespace paceline
