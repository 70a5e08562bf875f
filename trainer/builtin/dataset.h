// Labelled images from the four files of an MNIST-style directory, checked against each other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/builtin/idx.h"

namespace paceline {

// With at most this many pixels, an image is no wider than a hidden layer may be.
inline constexpr size_t kMaxImagePixels = size_t{1} << 20;

// At least one image, and a label for each.
struct LabelledImages {
  IdxArray images;
  IdxArray labels;

  size_t size() const { return labels.size; }
  size_t pixels() const { return images.size / size(); }
  std::span<const uint8_t> image(size_t i) const {
    return images.values().subspan(i * pixels(), pixels());
  }
  uint8_t label(size_t i) const { return labels.data[i]; }
};

// Training and test images have one size.
struct ImageDataset {
  LabelledImages train;
  LabelledImages test;
  size_t classes = 0;  // One more than the largest label.
};

// Every error is in the user's input, and names the file and the cause.
absl::StatusOr<ImageDataset> ReadImageDataset(const std::string& directory);

// The paths of the four files that it reads.
absl::StatusOr<std::vector<std::string>> FindImageFiles(const std::string& directory);

}  // namespace paceline
