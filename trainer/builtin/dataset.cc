#include "trainer/builtin/dataset.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <vector>

#include "core/base/status_macros.h"
#include "trainer/builtin/data_file.h"

namespace paceline {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<fs::path> Find(const fs::path& directory, std::string_view name) {
  for (const std::string_view suffix : {"", ".gz"}) {
    fs::path path = directory / fmt::format("{}{}", name, suffix);
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (fs::is_regular_file(status)) return path;
    if (status.type() != fs::file_type::not_found) {
      return BadFile(path, error ? error.message() : "not a regular file");
    }
  }
  return BadFile(directory / name, "missing, with or without .gz; check spec.data.idx.directory");
}

absl::StatusOr<IdxArray> ReadIdx(const fs::path& path, uint8_t rank) {
  ASSIGN_OR_RETURN(const std::vector<uint8_t> bytes, ReadDataFile(path));
  absl::StatusOr<IdxArray> array = ParseIdx(bytes, rank);
  if (!array.ok()) return BadFile(path, std::string(array.status().message()));
  return array;
}

struct Files {
  fs::path images;
  fs::path labels;
};

absl::StatusOr<Files> FindFiles(const fs::path& directory, std::string_view prefix) {
  Files files;
  ASSIGN_OR_RETURN(files.images, Find(directory, fmt::format("{}-images-idx3-ubyte", prefix)));
  ASSIGN_OR_RETURN(files.labels, Find(directory, fmt::format("{}-labels-idx1-ubyte", prefix)));
  return files;
}

absl::StatusOr<LabelledImages> ReadLabelledImages(const Files& files) {
  LabelledImages set;
  ASSIGN_OR_RETURN(set.images, ReadIdx(files.images, 3));
  ASSIGN_OR_RETURN(set.labels, ReadIdx(files.labels, 1));
  if (set.images.shape[0] != set.size()) {
    return BadFile(files.labels, fmt::format("has {} labels, but {} has {} images", set.size(),
                                             files.images.string(), set.images.shape[0]));
  }
  if (set.pixels() > kMaxImagePixels) {
    return BadFile(files.images, fmt::format("images of {} pixels are over the limit of {}",
                                             set.pixels(), kMaxImagePixels));
  }
  return set;
}

std::string ImageSize(const LabelledImages& set) {
  return fmt::format("{}x{}", set.images.shape[1], set.images.shape[2]);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> FindImageFiles(const std::string& directory) {
  ASSIGN_OR_RETURN(const Files train, FindFiles(directory, "train"));
  ASSIGN_OR_RETURN(const Files test, FindFiles(directory, "t10k"));
  return std::vector<std::string>{train.images, train.labels, test.images, test.labels};
}

absl::StatusOr<ImageDataset> ReadImageDataset(const std::string& directory) {
  ASSIGN_OR_RETURN(const Files train, FindFiles(directory, "train"));
  ASSIGN_OR_RETURN(const Files test, FindFiles(directory, "t10k"));
  ImageDataset data;
  ASSIGN_OR_RETURN(data.train, ReadLabelledImages(train));
  ASSIGN_OR_RETURN(data.test, ReadLabelledImages(test));
  if (ImageSize(data.test) != ImageSize(data.train)) {
    return BadFile(test.images,
                   fmt::format("has images of {}, but {} has images of {}", ImageSize(data.test),
                               train.images.string(), ImageSize(data.train)));
  }
  data.classes = 1 + std::max(std::ranges::max(data.train.labels.values()),
                              std::ranges::max(data.test.labels.values()));
  return data;
}

}  // namespace paceline
