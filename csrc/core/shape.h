// Shapes, their limits, and the errors that report them.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/base.h"

namespace fastnn {

using Shape = std::vector<Index>;

/// The most elements in one sample of a value or in one parameter.
constexpr Index kMaxElements = Index{1} << 34;
/// The most axes of one sample.
constexpr size_t kMaxRank = 8;

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) throw std::invalid_argument(join(message...));
}

/// As Python prints a tuple.
inline std::string to_text(const Shape& shape) {
  std::string text = "(";
  for (size_t i = 0; i < shape.size(); ++i) text += (i ? ", " : "") + std::to_string(shape[i]);
  return text + (shape.size() == 1 ? ",)" : ")");
}

/// The product of the sizes, refused past kMaxElements.
inline Index element_count(const Shape& shape) {
  Index count = 1;
  for (const Index size : shape) {
    if (__builtin_mul_overflow(count, size, &count) || count > kMaxElements) {
      throw std::invalid_argument(join("shape ", to_text(shape), " exceeds 2^34 elements"));
    }
  }
  return count;
}

}  // namespace fastnn
