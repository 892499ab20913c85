#include "capi/operands.h"

namespace fastnn::capi {
namespace {

constexpr Index kMaxBytes = Index{1} << 48;  // leaves room to multiply by any batch size

std::uintptr_t address_of(const Operand& operand) {
  return reinterpret_cast<std::uintptr_t>(operand.data);
}

/// Exact for blocks of one larger matrix, whose rows interleave. Else it goes by their extents.
bool overlap(const Operand& a, const Operand& b) {
  if (address_of(a) > address_of(b)) return overlap(b, a);
  const std::uintptr_t distance = address_of(b) - address_of(a);
  if (b.bytes == 0 || distance >= static_cast<std::uintptr_t>(a.bytes)) return false;
  const Index period = a.stride * a.element_bytes;
  if (b.rows > 1 && b.stride * b.element_bytes != period) return true;
  const Index start = static_cast<Index>(distance) % period;
  return start < a.columns * a.element_bytes || start + b.columns * b.element_bytes > period;
}

}  // namespace

Dtype float_dtype(fastnn_dtype dtype) {
  require(dtype == FASTNN_FLOAT32 || dtype == FASTNN_FLOAT64,
          "dtype must be FASTNN_FLOAT32 or FASTNN_FLOAT64, got ", dtype);
  return dtype == FASTNN_FLOAT32 ? Dtype::Float32 : Dtype::Float64;
}

Index row_stride(const char* name, Index leading, Index columns) {
  require(leading == 0 || leading >= columns, "ld", name, " is ", leading, ", but a row of ", name,
          " has ", columns, " elements");
  require(greater(leading, columns) < kMaxBytes, "a row of ", name, " is larger than any memory");
  return leading == 0 ? columns : leading;
}

Operand::Operand(const char* name, const void* data, Index element_bytes, Index rows, Index columns,
                 Index leading)
    : name(name),
      data(static_cast<std::byte*>(const_cast<void*>(data))),
      element_bytes(element_bytes),
      rows(rows),
      columns(columns),
      stride(row_stride(name, leading, columns)) {
  require(rows >= 0 && columns >= 0, name, " would have ", rows, " rows of ", columns, " elements");
  if (rows == 0 || columns == 0) return;
  require(!__builtin_mul_overflow(rows, stride * element_bytes, &bytes) && bytes < kMaxBytes, name,
          " would be larger than any memory: ", rows, " rows, ", stride, " elements apart");
  bytes -= gap() * element_bytes;
  require(data != nullptr, name, " is NULL");
  require((address_of(*this) & (element_bytes - 1)) == 0, name, " is not aligned to its ",
          element_bytes, "-byte elements");
}

void require_apart(std::initializer_list<const Operand*> outputs,
                   std::initializer_list<const Operand*> inputs) {
  for (const Operand* output : outputs) {
    for (const auto& others : {inputs, outputs}) {
      for (const Operand* other : others) {
        require(other == output || !overlap(*output, *other), output->name, " overlaps ",
                other->name);
      }
    }
  }
}

}  // namespace fastnn::capi
