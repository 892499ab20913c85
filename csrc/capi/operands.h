// The caller's arrays, checked before a kernel sees them.
#pragma once

#include <initializer_list>

#include "capi/status.h"

namespace fastnn::capi {

/// Refuses all but FASTNN_FLOAT32 and FASTNN_FLOAT64.
Dtype float_dtype(fastnn_dtype dtype);

/// The elements from one row of `name` to the next, from its leading dimension.
Index row_stride(const char* name, Index leading, Index columns);

/// A row-major matrix that is there, is aligned and has an addressable size.
struct Operand {
  Operand(const char* name, const void* data, Index element_bytes, Index rows, Index columns,
          Index leading = 0);

  Index gap() const { return stride - columns; }
  std::byte* row(Index index) const { return data + index * stride * element_bytes; }
  bool is(const Operand& other) const { return data == other.data && stride == other.stride; }

  const char* name;
  std::byte* data;
  Index element_bytes, rows, columns, stride;
  Index bytes = 0;  // from its first element to the end of its last
};

/// Refuses an output that shares memory with an input or with another output.
void require_apart(std::initializer_list<const Operand*> outputs,
                   std::initializer_list<const Operand*> inputs);

}  // namespace fastnn::capi
