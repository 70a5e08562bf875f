// Copies structs between a program and libpaceline, whose headers may be of different releases. It
// touches only as many bytes as the program's structs have, and a field that one side lacks is zero
// to the other. So the rest of the library sees only its own layouts. Failures are exceptions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "trainer/paceline.h"

namespace paceline::trainer {

class Abi {
 public:
  explicit Abi(const paceline_sizes* sizes);

  // Throws if the program has set a field that the library lacks.
  template <typename Struct>
  Struct Read(const Struct* from) const {
    Struct value;
    CopyIn(from, LayoutOf(from), &value, sizeof value);
    return value;
  }

  template <typename Struct>
  std::vector<Struct> ReadArray(const Struct* from, size_t count) const {
    const Layout layout = LayoutOf(from);
    std::vector<Struct> values(count);
    for (size_t i = 0; i < count; ++i) {
      CopyIn(reinterpret_cast<const std::byte*>(from) + i * layout.bytes, layout, &values[i],
             sizeof(Struct));
    }
    return values;
  }

  template <typename Struct>
  void Write(const Struct& value, Struct* to) const {
    CopyOut(&value, sizeof value, to, LayoutOf(to));
  }

  // A copy in the program's layout, for a struct that the library keeps and the program reads.
  template <typename Struct>
  std::vector<std::byte> Export(const Struct& value) const {
    const Layout layout = LayoutOf(&value);
    std::vector<std::byte> bytes(layout.bytes);
    CopyOut(&value, sizeof value, bytes.data(), layout);
    return bytes;
  }

 private:
  // One struct as the program has it.
  struct Layout {
    const char* name;
    uint64_t bytes;
  };

  Layout LayoutOf(const paceline_job*) const { return {"job", sizes_.job}; }
  Layout LayoutOf(const paceline_optimizer*) const { return {"optimizer", sizes_.optimizer}; }
  Layout LayoutOf(const paceline_tensor*) const { return {"tensor", sizes_.tensor}; }
  Layout LayoutOf(const paceline_declaration*) const { return {"declaration", sizes_.declaration}; }
  Layout LayoutOf(const paceline_stage*) const { return {"stage", sizes_.stage}; }
  Layout LayoutOf(const paceline_task*) const { return {"task", sizes_.task}; }
  Layout LayoutOf(const paceline_outcome*) const { return {"outcome", sizes_.outcome}; }
  Layout LayoutOf(const paceline_ids*) const { return {"ids", sizes_.ids}; }
  Layout LayoutOf(const paceline_detail*) const { return {"detail", sizes_.detail}; }
  Layout LayoutOf(const paceline_span*) const { return {"span", sizes_.span}; }
  Layout LayoutOf(const paceline_preview*) const { return {"preview", sizes_.preview}; }
  Layout LayoutOf(const paceline_gpu_gradient*) const {
    return {"gpu_gradient", sizes_.gpu_gradient};
  }

  static void CheckSize(Layout layout);
  static void CopyIn(const void* from, Layout layout, void* to, size_t own_bytes);
  static void CopyOut(const void* from, size_t own_bytes, void* to, Layout layout);

  paceline_sizes sizes_;  // 0 for a struct that the program does not know.
};

}  // namespace paceline::trainer
