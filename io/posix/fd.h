// A file descriptor that closes itself.
#pragma once

#include <unistd.h>

#include <utility>

namespace paceline {

class Fd {
 public:
  Fd() = default;
  // Takes -1 too, so that it can wrap a system call directly.
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (valid()) close(fd_);
  }

  [[nodiscard]] int get() const { return fd_; }
  // The caller must close it.
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }
  [[nodiscard]] bool valid() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace paceline
