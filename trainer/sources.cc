#include "trainer/sources.h"

#define XXH_INLINE_ALL
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

namespace paceline::trainer {
namespace {

constexpr size_t kBytesHashedAtOnce = 256 << 10;

[[noreturn]] void ThrowUnreadable(const std::string& path) {
  throw std::system_error(errno, std::generic_category(), "cannot read " + path);
}

}  // namespace

void SourceList::Add(const std::string& name, const std::string& path, bool fixed) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  struct stat identity {};
  if (file == nullptr || fstat(fileno(file.get()), &identity) < 0) ThrowUnreadable(path);
  if (!files_.emplace(identity.st_dev, identity.st_ino).second) return;

  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  std::vector<char> bytes(kBytesHashedAtOnce);
  while (const size_t count = std::fread(bytes.data(), 1, bytes.size(), file.get())) {
    XXH3_64bits_update(&state, bytes.data(), count);
  }
  if (std::ferror(file.get()) != 0) ThrowUnreadable(path);
  sources_.push_back({name, XXH3_64bits_digest(&state), fixed});
}

void SourceList::AddProgram(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored) || access(path.c_str(), R_OK) < 0) return;
  // Without its folder, so that the command may reach it by another way.
  Add(std::filesystem::canonical(path, ignored).filename(), path, /*fixed=*/false);
}

}  // namespace paceline::trainer
