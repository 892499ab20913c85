// One entry of a network's description, as it is saved and as Python hands it over.
#pragma once

#include <map>
#include <variant>

#include "core/shape.h"

namespace fastnn {

struct Node {
  using Option = std::variant<double, std::string, std::vector<double>>;

  std::string kind, name;
  std::vector<int> inputs;  // values: 0 is the network's input, i + 1 the output of node i
  std::map<std::string, Option> options;

  // Each reader refuses a missing option and one of the wrong form.
  bool is_word(const std::string& option) const;
  const std::string& word(const std::string& option) const;
  std::vector<double> numbers(const std::string& option) const;
  double number(const std::string& option) const;
  Shape integers(const std::string& option, Index least) const;
  Index integer(const std::string& option, Index least) const;
  /// `count` integers, from a list of that length or from one for all.
  Shape repeated(const std::string& option, size_t count, Index least) const;
};

}  // namespace fastnn
