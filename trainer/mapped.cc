#include "trainer/mapped.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace paceline::trainer {

float* Map(void* at, size_t bytes, int protection, int flags, int fd, uint64_t offset) {
  void* address = mmap(at, bytes, protection, flags, fd, static_cast<off_t>(offset));
  if (address == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot map the model");
  }
  return static_cast<float*>(address);
}

void Unmap::operator()(float* address) const { munmap(address, bytes); }

Mapped MapPayload(const Frame& frame, int protection) {
  return {Map(nullptr, frame.bytes, protection, MAP_SHARED, frame.memory.get(), frame.offset),
          Unmap{frame.bytes}};
}

ino_t InodeOf(const Frame& frame) {
  struct stat file {};
  return fstat(frame.memory.get(), &file) < 0 ? 0 : file.st_ino;
}

std::byte* PayloadBuffer::Reserve(size_t bytes) {
  if (bytes > mapped_.get_deleter().bytes) {
    // The worker keeps the old buffer mapped, so unmapping would not free it.
    if (mapped_) madvise(mapped_.get(), mapped_.get_deleter().bytes, MADV_REMOVE);
    const size_t room = 2 * bytes;
    Fd memory(memfd_create("paceline", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!memory.valid() || ftruncate(memory.get(), static_cast<off_t>(room)) < 0 ||
        fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0) {
      throw std::system_error(errno, std::generic_category(), "cannot make shared memory");
    }
    mapped_ = {Map(nullptr, room, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0),
               Unmap{room}};
    memory_ = std::move(memory);
  }
  return reinterpret_cast<std::byte*>(mapped_.get());
}

// The worker looks for this seal: see io/link/socket_link.cc.
void PayloadBuffer::HandOver() {
  if (fcntl(memory_.get(), F_ADD_SEALS, F_SEAL_SEAL) < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot seal shared memory");
  }
}

}  // namespace paceline::trainer
