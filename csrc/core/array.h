// A caller's array as it lies in memory. Nothing is converted until a batch is gathered.
#pragma once

#include <array>

#include "core/shape.h"

namespace fastnn {

enum class Element : std::uint8_t {
  // clang-format off
  Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64
  // clang-format on
};

struct ArrayView {
  const std::byte* data = nullptr;
  Element element = Element::Float32;
  Index element_bytes = 0;
  bool swapped = false;  // in the other byte order
  Index rows = 0, row_stride = 0;
  // A row's axes, merged wherever the strides allow. Strides are in bytes.
  size_t rank = 1;
  std::array<Index, kMaxRank> sizes{1}, strides{};

  void add_axis(Index size, Index stride) {
    if (size == 1) return;
    if (sizes[rank - 1] != 1 && strides[rank - 1] != size * stride) {
      require(rank < kMaxRank, "an array has at most ", kMaxRank, " axes after the first");
      sizes[rank++] = 1;
    }
    sizes[rank - 1] *= size;
    strides[rank - 1] = stride;
  }

  Index row_size() const {
    Index size = 1;
    for (size_t i = 0; i < rank; ++i) size *= sizes[i];
    return size;
  }

  bool holds_integers() const { return element < Element::Float16; }

  /// Whether kernels can read it in place, as a contiguous array of `dtype`.
  bool is_plain(Dtype dtype) const {
    return element == (dtype == Dtype::Float32 ? Element::Float32 : Element::Float64) && !swapped &&
           reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0 && rank == 1 &&
           (sizes[0] == 1 || strides[0] == element_bytes) &&
           (rows == 1 || row_stride == sizes[0] * element_bytes);
  }
};

}  // namespace fastnn
