// What nvcc made of the kernels, read from this program's own file. That needs no GPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <string_view>

namespace paceline::kernels::gpu {
namespace {

// A fat binary is a header, and then an image for each target, each with a header of its own.
struct FatHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t body_bytes;
};

struct ImageHeader {
  static constexpr uint16_t kPtx = 1;

  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t body_bytes;
  uint32_t other[3];
  uint32_t architecture;
};

template <typename Header>
Header HeaderAt(const std::string& file, size_t at) {
  Header header = {};
  file.copy(reinterpret_cast<char*>(&header), sizeof header, at);
  return header;
}

// The images that have our kernels, by nvcc's names for their targets.
std::map<std::string, std::string> KernelImages() {
  std::ostringstream contents;
  contents << std::ifstream("/proc/self/exe", std::ios::binary).rdbuf();
  const std::string file = contents.str();
  std::map<std::string, std::string> images;
  for (size_t at = 0; at < file.size(); at += alignof(FatHeader)) {
    const auto fat = HeaderAt<FatHeader>(file, at);
    if (fat.magic != 0xba55'ed50 || fat.version != 1 || fat.header_bytes != sizeof fat) continue;
    for (size_t next = at + sizeof fat; next < at + sizeof fat + fat.body_bytes;) {
      const auto image = HeaderAt<ImageHeader>(file, next);
      const std::string body = file.substr(next + image.header_bytes, image.body_bytes);
      const std::string kind = image.kind == ImageHeader::kPtx ? "compute_" : "sm_";
      if (body.find("SumKernel") != std::string::npos) {
        images[kind + std::to_string(image.architecture)] = body;
      }
      next += image.header_bytes + image.body_bytes;
    }
  }
  return images;
}

size_t Occurrences(std::string_view text, std::string_view word) {
  size_t count = 0;
  for (size_t at = text.find(word); at != text.npos; at = text.find(word, at + 1)) ++count;
  return count;
}

TEST(DeviceCodeTest, IsForAmpereAndHopperWithPtxForLaterDevices) {
  std::vector<std::string> targets;
  for (const auto& [target, image] : KernelImages()) targets.push_back(target);
  EXPECT_THAT(targets, testing::UnorderedElementsAre("sm_80", "sm_90", "compute_90"));
}

TEST(DeviceCodeTest, HasOnlyTheArithmeticThatTheHostHas) {
  const std::string ptx = KernelImages().at("compute_90");
  EXPECT_GT(Occurrences(ptx, "add.rn.f32"), 0);
  // Only for a sum is it certain what flushing does.
  EXPECT_EQ(Occurrences(ptx, ".ftz"), Occurrences(ptx, "add.rn.ftz.f32"));
  // Without .rn, the driver's compiler would be free to fuse.
  for (const char* word : {"fma.", "add.f32", "mul.f32", "add.f64", "mul.f64"}) {
    EXPECT_EQ(Occurrences(ptx, word), 0) << word;
  }
}

TEST(DeviceCodeTest, MovesWholeVectorsAndKeepsArraysInRegisters) {
  const std::string ptx = KernelImages().at("compute_90");
  EXPECT_EQ(Occurrences(ptx, ".local"), 0);
  size_t kernels = 0;
  for (size_t at = ptx.find(".entry"); at != std::string::npos; ++kernels) {
    const size_t next = ptx.find(".entry", at + 1);
    const std::string body = ptx.substr(at, next - at);
    const std::string name = body.substr(0, body.find('('));
    EXPECT_GE(Occurrences(body, "ld.global.v4"), Occurrences(name, "SumKernel") > 0 ? 5 : 1)
        << name;
    if (Occurrences(name, "Squares") + Occurrences(name, "Sketch") == 0) {
      EXPECT_GT(Occurrences(body, "st.global.wb.v4"), 0) << name;
    }
    at = next;
  }
  EXPECT_GE(kernels, 5);
}

}  // namespace
}  // namespace paceline::kernels::gpu
