// A connection of the HTTP server, with or without TLS, as a stream for Beast.
//
// Its reads and writes are virtual, so that Beast is compiled once for both kinds.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "io/http/server.h"

namespace paceline {

class HttpStream {
 public:
  // Naming the executor spares Asio's type-erased one, which is slow to compile.
  using executor_type = boost::asio::io_context::executor_type;
  using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, executor_type>;
  using Maker = std::function<std::unique_ptr<HttpStream>(Socket)>;

  // Without keys, streams are plain. Otherwise the client's first byte decides. With files, each
  // stream has the keys that those hold at the time, or the last that were good.
  static absl::StatusOr<Maker> MakerFor(const HttpServer::Options& options);

  explicit HttpStream(Socket socket) : socket_(std::move(socket)) {}
  virtual ~HttpStream() = default;

  // Known once something has been read.
  [[nodiscard]] virtual bool encrypted() const { return false; }
  Socket& socket() { return socket_; }
  executor_type get_executor() { return socket_.get_executor(); }

  void async_read_some(const auto& buffers, auto handler) {
    Read(*boost::asio::buffer_sequence_begin(buffers), Copyable(std::move(handler)));
  }
  void async_write_some(const auto& buffers, auto handler) {
    Write({boost::asio::buffer_sequence_begin(buffers), boost::asio::buffer_sequence_end(buffers)},
          Copyable(std::move(handler)));
  }

 protected:
  using Done = std::function<void(boost::system::error_code, size_t bytes)>;

  virtual void Read(boost::asio::mutable_buffer buffer, Done done);
  virtual void Write(const std::vector<boost::asio::const_buffer>& buffers, Done done);

 private:
  template <typename Handler>
  static Done Copyable(Handler handler) {
    return [shared = std::make_shared<Handler>(std::move(handler))](
               boost::system::error_code error, size_t bytes) { (*shared)(error, bytes); };
  }

  Socket socket_;
};

}  // namespace paceline
