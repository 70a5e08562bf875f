// A link over a gRPC stream, for rpc.cc alone.
//
// The stream's messages are pb::Bytes, but are written and read as raw slices: a payload goes out
// without a copy, and comes in with one.
#pragma once

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "io/link/link.h"

namespace paceline {

// A completion queue's tag: what to do on the loop when the operation has ended.
using Completion = std::function<void(bool ok)>;
inline void* Tag(Completion completion) { return new Completion(std::move(completion)); }

class StreamLink;

// One side of a call. Operations in flight keep it alive after its link has gone.
class GrpcStream : public std::enable_shared_from_this<GrpcStream> {
 public:
  virtual ~GrpcStream() = default;

  virtual void Start(Completion done) = 0;
  virtual void Read(void* tag) = 0;
  virtual void Write(const grpc::ByteBuffer& bytes, void* tag) = 0;
  // After a failed read, finds out why.
  virtual void Finish(std::function<void(const absl::Status&)> done) = 0;
  virtual void Cancel() = 0;

  StreamLink* link = nullptr;
  grpc::ByteBuffer incoming;
};

class StreamLink final : public Link {
 public:
  StreamLink(Owner& owner, LinkId id, std::shared_ptr<GrpcStream> stream)
      : Link(owner, id, Medium::kGrpc), stream_(std::move(stream)) {
    stream_->link = this;
    // If the call did not start, the read fails too and finds the reason.
    stream_->Start(Then(&StreamLink::OnStarted));
  }
  ~StreamLink() override { Close(); }

  [[nodiscard]] bool flushed() const override { return closed() || (Link::flushed() && !writing_); }

 private:
  static constexpr size_t kPieceBytes = 1 << 20;
  static constexpr uint8_t kDataField = 1 << 3 | 2;  // Field 1, with a length.
  static constexpr size_t kMaxPrefixBytes = 6;

  Completion Then(void (StreamLink::*handler)(bool)) {
    return [stream = stream_, handler](bool ok) {
      if (stream->link != nullptr) (stream->link->*handler)(ok);
    };
  }

  void OnStarted(bool ok) {
    stream_->Read(Tag(Then(&StreamLink::OnRead)));
    OnWritten(ok);
  }

  void OnWritten(bool ok) {
    writing_ = !ok;
    Flush();
  }

  void OnRead(bool ok) {
    std::vector<grpc::Slice> slices;
    if (!ok || !stream_->incoming.Dump(&slices).ok()) {
      return stream_->Finish([stream = stream_](const absl::Status& why) {
        if (stream->link != nullptr) stream->link->Check(why);
      });
    }
    stream_->incoming.Clear();
    stream_->Read(Tag(Then(&StreamLink::OnRead)));
    // The field's tag, then its length as a varint, may span slices.
    size_t prefix = 0;
    bool in_prefix = true;
    for (const grpc::Slice& slice : slices) {
      std::span<const uint8_t> bytes(slice.begin(), slice.size());
      for (; in_prefix && !bytes.empty(); bytes = bytes.subspan(1), ++prefix) {
        if ((prefix == 0 && bytes[0] != kDataField) || prefix == kMaxPrefixBytes) {
          return Check(absl::InvalidArgumentError("a stream's message is not Bytes"));
        }
        in_prefix = prefix == 0 || bytes[0] >= 0x80;
      }
      Check(reader().Feed(std::as_bytes(bytes)));
    }
  }

  void Flush() override {
    if (writing_ || queue().empty()) return;
    std::vector<grpc::Slice> slices(1);
    size_t size = 0;
    for (auto frame = queue().begin(); frame != queue().end() && size < kPieceBytes; ++frame) {
      const auto head = frame->rest_of_head();
      const size_t of_head = std::min(head.size(), kPieceBytes - size);
      if (of_head > 0) slices.emplace_back(head.data(), of_head);
      const Slice payload = frame->rest_of_payload();
      const size_t of_payload = std::min(payload.size(), kPieceBytes - size - of_head);
      if (of_payload > 0) slices.push_back(Lend(payload.Sub(0, of_payload)));
      size += of_head + of_payload;
    }
    slices[0] = Prefix(size);
    OnSent(size);
    writing_ = true;
    stream_->Write({slices.data(), slices.size()}, Tag(Then(&StreamLink::OnWritten)));
  }

  void Disconnect() override {
    stream_->link = nullptr;
    stream_->Cancel();
  }

  static grpc::Slice Lend(const Slice& bytes) {
    return {bytes.bytes().data(), bytes.size(),
            [](void* held) { delete static_cast<Slice*>(held); }, new Slice(bytes)};
  }

  static grpc::Slice Prefix(size_t size) {
    std::array<uint8_t, kMaxPrefixBytes> bytes = {kDataField};
    const uint8_t* end =
        google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(size, &bytes[1]);
    return {bytes.data(), static_cast<size_t>(end - bytes.data())};
  }

  std::shared_ptr<GrpcStream> stream_;
  bool writing_ = true;  // A stream takes one write at a time, and none before it has started.
};

}  // namespace paceline
