#include "io/s3/bucket.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <future>
#include <mutex>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "core/base/status_macros.h"
#include "core/runtime/work.h"
#include "io/s3/xml.h"

namespace paceline::s3 {
namespace {

// S3's limits, but for the size of a part, which need only be 5 MiB.
constexpr uint64_t kPartBytes = 8 << 20;
constexpr uint64_t kMaxParts = 10000;
constexpr size_t kMaxDeletions = 1000;

std::string Md5Header(std::string_view body) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned int size = 0;
  EVP_Digest(body.data(), body.size(), digest.data(), &size, EVP_md5(), nullptr);
  return "Content-MD5: " + absl::Base64Escape({reinterpret_cast<char*>(digest.data()), size});
}

std::string ConditionOn(const std::string& etag) {
  return etag.empty() ? "If-None-Match: *" : "If-Match: " + etag;
}

}  // namespace

absl::Status InParallel(size_t count, const std::function<absl::Status(size_t)>& work) {
  if (count == 1) return work(0);
  std::atomic<size_t> next = 0;
  std::atomic<uint64_t> moved = 0;
  const auto take_turns = [&] {
    const ScopedWorkCount counting(moved);
    absl::Status status;
    for (size_t i = 0; status.ok() && (i = next++) < count;) status = work(i);
    next = count;
    return status;
  };
  std::vector<std::future<absl::Status>> threads(std::min(count, kConnections));
  for (auto& thread : threads) thread = std::async(std::launch::async, take_turns);

  absl::Status status;
  for (auto& thread : threads) {
    while (thread.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      CountWork(moved.exchange(0));
    }
    status.Update(thread.get());
  }
  CountWork(moved);
  return status;
}

absl::StatusOr<Bucket> Bucket::Open(const std::string& url, Duration patience,
                                    std::stop_token stop) {
  ASSIGN_OR_RETURN(S3Url parsed, ParseS3Url(url));
  ASSIGN_OR_RETURN(Settings settings, Settings::Read());
  auto client = std::make_shared<Client>(parsed.bucket, std::move(settings), std::move(stop));
  return Bucket(std::move(client), std::move(parsed), patience);
}

Bucket::Bucket(std::shared_ptr<Client> client, S3Url url, Duration patience)
    : client_(std::move(client)), url_(std::move(url)), patience_(patience) {}

Bucket Bucket::WithPatience(Duration patience) const { return {client_, url_, patience}; }

Bucket Bucket::At(std::string prefix) const {
  return {client_, {url_.bucket, std::move(prefix)}, patience_};
}

std::string Bucket::UrlOf(std::string_view key) const {
  return S3Url{url_.bucket, key.empty() ? url_.key : WholeKey(key)}.ToString();
}

absl::StatusOr<Bucket::Object> Bucket::Get(const std::string& key) const {
  ASSIGN_OR_RETURN(Curl::Reply reply, Send("read", {.key = key}));
  return Object{std::move(reply.body), reply.headers["etag"]};
}

absl::Status Bucket::Read(const std::string& key, uint64_t offset, std::span<std::byte> out,
                          const std::string& etag) const {
  Client::Call call{.key = key};
  call.headers.push_back(fmt::format("Range: bytes={}-{}", offset, offset + out.size() - 1));
  if (!etag.empty()) call.headers.push_back(ConditionOn(etag));
  const absl::StatusOr<Curl::Reply> reply = Send("read", std::move(call));
  if (absl::IsFailedPrecondition(reply.status())) {
    return absl::FailedPreconditionError(UrlOf(key) + " was replaced while it was being read");
  }
  if (absl::IsOutOfRange(reply.status()) || (reply.ok() && reply->body.size() != out.size())) {
    return absl::DataLossError(UrlOf(key) + " ends too early");
  }
  RETURN_IF_ERROR(reply.status());
  std::memcpy(out.data(), reply->body.data(), out.size());
  return absl::OkStatus();
}

absl::StatusOr<Bucket::Version> Bucket::Head(const std::string& key) const {
  ASSIGN_OR_RETURN(Curl::Reply reply, Send("read", {.method = "HEAD", .key = key}));
  uint64_t size = 0;
  if (absl::SimpleAtoi(reply.headers["content-length"], &size))
    return Version{size, reply.headers["etag"]};
  return absl::UnavailableError("the store has not said how long " + UrlOf(key) + " is");
}

absl::StatusOr<Bucket::Listing> Bucket::List(const std::string& start, bool one_level) const {
  Client::Call call{.query = {{"list-type", "2"}, {"prefix", WholeKey(start)}}};
  if (one_level) call.query["delimiter"] = "/";
  const auto relative = [skipped = WholeKey("").size()](const std::string& key) {
    return key.substr(std::min(skipped, key.size()));
  };
  Listing listing;
  while (true) {
    ASSIGN_OR_RETURN(const Curl::Reply reply, Send("list", call));
    const Xml xml = ParseXml(reply.body);
    const auto page = xml.get_child_optional("ListBucketResult");
    if (!page) return absl::UnavailableError("the store's listing of " + UrlOf() + " is not one");
    for (const auto& [name, entry] : *page) {
      if (name == "Contents") listing.keys.push_back(relative(entry.get("Key", "")));
      if (name == "CommonPrefixes") listing.folders.push_back(relative(entry.get("Prefix", "")));
    }
    const std::string token = page->get("NextContinuationToken", "");
    if (!page->get("IsTruncated", false)) return listing;
    if (std::exchange(call.query["continuation-token"], token) == token) {
      return absl::UnavailableError("the store's listing of " + UrlOf() + " does not go on");
    }
  }
}

absl::Status Bucket::Put(const std::string& key, std::string_view body) const {
  return Send("write", {.method = "PUT", .key = key, .body = body}).status();
}

absl::StatusOr<std::optional<std::string>> Bucket::PutIf(const std::string& key,
                                                         std::string_view body,
                                                         const std::string& etag) const {
  absl::StatusOr<Curl::Reply> reply =
      Send("write", {.method = "PUT", .key = key, .headers = {ConditionOn(etag)}, .body = body});
  if (absl::IsFailedPrecondition(reply.status()) || absl::IsNotFound(reply.status())) {
    return std::optional<std::string>();
  }
  RETURN_IF_ERROR(reply.status());
  return std::optional(reply->headers["etag"]);
}

absl::StatusOr<bool> Bucket::UploadIf(const std::string& key, File& file,
                                      const std::string& etag) const {
  if (file.size() <= kPartBytes) {
    ASSIGN_OR_RETURN(const std::string body, ReadText(file, 0, file.size()));
    ASSIGN_OR_RETURN(const std::optional<std::string> written, PutIf(key, body, etag));
    return written.has_value();
  }
  ASSIGN_OR_RETURN(const Curl::Reply begun,
                   Send("write", {.method = "POST", .key = key, .query = {{"uploads", ""}}}));
  const std::string upload = ParseXml(begun.body).get("InitiateMultipartUploadResult.UploadId", "");
  absl::Status status = UploadParts(key, upload, file, etag);
  if (status.ok()) return true;
  // Parts that are left behind are billed, though no listing shows them.
  Send("write", {.method = "DELETE", .key = key, .query = {{"uploadId", upload}}}).IgnoreError();
  if (absl::IsFailedPrecondition(status) || absl::IsNotFound(status)) return false;
  return status;
}

absl::Status Bucket::UploadParts(const std::string& key, const std::string& upload, File& file,
                                 const std::string& etag) const {
  const uint64_t part_bytes = std::max(kPartBytes, file.size() / kMaxParts + 1);
  std::vector<Xml> parts((file.size() + part_bytes - 1) / part_bytes);
  std::mutex reading;
  RETURN_IF_ERROR(InParallel(parts.size(), [&](size_t i) -> absl::Status {
    std::unique_lock lock(reading);
    const uint64_t offset = i * part_bytes;
    ASSIGN_OR_RETURN(const std::string body,
                     ReadText(file, offset, std::min(part_bytes, file.size() - offset)));
    lock.unlock();
    const std::map<std::string, std::string> query = {{"partNumber", std::to_string(i + 1)},
                                                      {"uploadId", upload}};
    ASSIGN_OR_RETURN(Curl::Reply reply,
                     Send("write", {.method = "PUT", .key = key, .query = query, .body = body}));
    parts[i].put("PartNumber", i + 1);
    parts[i].put("ETag", reply.headers["etag"]);
    return absl::OkStatus();
  }));
  Xml xml;
  for (const Xml& part : parts) xml.add_child("CompleteMultipartUpload.Part", part);
  const std::string body = ToText(xml);
  return Send("write", {.method = "POST",
                        .key = key,
                        .query = {{"uploadId", upload}},
                        .headers = {ConditionOn(etag)},
                        .body = body})
      .status();
}

absl::Status Bucket::Delete(std::span<const std::string> keys) const {
  for (size_t done = 0; done < keys.size(); done += kMaxDeletions) {
    Xml xml;
    xml.put("Delete.Quiet", true);
    for (const std::string& key : keys.subspan(done, std::min(kMaxDeletions, keys.size() - done))) {
      xml.add_child("Delete.Object", {}).put("Key", WholeKey(key));
    }
    const std::string body = ToText(xml);
    ASSIGN_OR_RETURN(const Curl::Reply reply, Send("delete from", {.method = "POST",
                                                                   .query = {{"delete", ""}},
                                                                   .headers = {Md5Header(body)},
                                                                   .body = body}));
    const std::string error = ParseXml(reply.body).get("DeleteResult.Error.Code", "");
    if (error.empty()) continue;
    return absl::UnavailableError(fmt::format("cannot delete from {}: {}", UrlOf(), error));
  }
  return absl::OkStatus();
}

std::string Bucket::WholeKey(std::string_view key) const {
  return url_.key.empty() ? std::string(key) : fmt::format("{}/{}", url_.key, key);
}

absl::StatusOr<Curl::Reply> Bucket::Send(std::string_view action, Client::Call call) const {
  const auto listed = call.query.find("prefix");
  const std::string url = listed == call.query.end() ? UrlOf(call.key) : At(listed->second).UrlOf();
  if (!call.key.empty()) call.key = WholeKey(call.key);
  absl::StatusOr<Curl::Reply> reply = client_->Send(call, patience_);
  if (reply.ok()) return reply;
  const absl::Status& error = reply.status();
  return absl::Status(error.code(),
                      fmt::format("cannot {} {}: {}", action, url, std::string(error.message())));
}

}  // namespace paceline::s3
