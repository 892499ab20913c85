#include "core/node.h"

#include <cmath>

namespace fastnn {
namespace {

// Keeps the product of any two options inside an Index.
constexpr Index kMaxInteger = (Index{1} << 31) - 1;

const Node::Option& find(const Node& node, const std::string& option) {
  const auto found = node.options.find(option);
  require(found != node.options.end(), "the option ", option, " is missing");
  return found->second;
}

}  // namespace

bool Node::is_word(const std::string& option) const {
  return std::holds_alternative<std::string>(find(*this, option));
}

const std::string& Node::word(const std::string& option) const {
  require(is_word(option), option, " must be a string");
  return std::get<std::string>(find(*this, option));
}

std::vector<double> Node::numbers(const std::string& option) const {
  require(!is_word(option), option, " must be a number, got a string");
  const Option& value = find(*this, option);
  const double* single = std::get_if<double>(&value);
  auto values = single ? std::vector{*single} : std::get<std::vector<double>>(value);
  for (const double v : values) require(std::isfinite(v), option, " must be finite, got ", v);
  return values;
}

double Node::number(const std::string& option) const {
  const auto values = numbers(option);
  require(values.size() == 1, option, " must be one number, got ", values.size());
  return values[0];
}

Shape Node::integers(const std::string& option, Index least) const {
  Shape result;
  for (const double v : numbers(option)) {
    require(v == std::floor(v) && v >= static_cast<double>(least) && v <= kMaxInteger, option,
            " must be an integer from ", least, " to 2^31 - 1, got ", v);
    result.push_back(static_cast<Index>(v));
  }
  return result;
}

Index Node::integer(const std::string& option, Index least) const {
  return repeated(option, 1, least)[0];
}

Shape Node::repeated(const std::string& option, size_t count, Index least) const {
  Shape values = integers(option, least);
  if (values.size() == 1) return Shape(count, values[0]);
  require(values.size() == count, option, " must have 1 or ", count, " entries, got ",
          to_text(values));
  return values;
}

}  // namespace fastnn
