#include "cuda/matmul.h"
#include "cuda/product.h"

namespace fastnn::cuda {
namespace {

/// The last leading axes, as far as they step through both operands like a single one.
struct Groups {
  Index count = 1, a_stride = 0, b_stride = 0;
  size_t outer_axes;  // those before them

  explicit Groups(const Matmul& m) : outer_axes(m.leading.size()) {
    for (; outer_axes > 0; --outer_axes) {
      const size_t axis = outer_axes - 1;
      const Index a = m.a.leading_strides[axis], b = m.b.leading_strides[axis];
      if (count == 1) a_stride = a, b_stride = b;
      if (m.leading[axis] > 1 && (a != count * a_stride || b != count * b_stride)) break;
      count *= m.leading[axis];
    }
  }
};

template <class T>
void multiply_all(const Matmul& m, const Device& device, Buffer& scratch) {
  const Groups groups(m);
  const Extents extents{groups.count, m.rows, m.columns, m.depth};
  const Cut cut(extents, m.dtype, device.tf32());
  const size_t bytes = cut.splits > 1 ? cut.splits * extents.outputs() * sizeof(T) : 0;
  T* const partials = reinterpret_cast<T*>(device.reserve(scratch, bytes));

  const Walk rows(m.rows, m.columns + m.c_gap);
  const Index matrix = m.rows * (m.columns + m.c_gap);
  const Product<T> first{
      {static_cast<const T*>(m.a.data), Walk(m.rows, m.a.row_stride),
       Walk(m.depth, m.a.column_stride), groups.a_stride, m.a.column_stride == 1},
      {static_cast<const T*>(m.b.data), Walk(m.columns, m.b.column_stride),
       Walk(m.depth, m.b.row_stride), groups.b_stride, m.b.row_stride == 1},
      {static_cast<T*>(m.c), rows, rows, matrix, 0, {static_cast<const T*>(m.bias), false, {}}},
      narrow(groups.count)};

  for (Index i = 0; i < element_count(m.leading) / groups.count; ++i) {
    Product<T> product = first;
    product.c.data += i * groups.count * matrix;
    Index rest = i;
    for (size_t axis = groups.outer_axes; axis-- > 0; rest /= m.leading[axis]) {
      product.a.data += rest % m.leading[axis] * m.a.leading_strides[axis];
      product.b.data += rest % m.leading[axis] * m.b.leading_strides[axis];
    }
    multiply(cut, product, partials, device.stream());
  }
}

}  // namespace

void matmul(const Matmul& product, const Device& device, Buffer& scratch) {
  with_type(product.dtype, [&]<class T>() { multiply_all<T>(product, device, scratch); });
}

}  // namespace fastnn::cuda
