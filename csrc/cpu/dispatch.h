// The instruction set, chosen once for the process.
#pragma once

#include <string>
#include <type_traits>

#include "cpu/routines.h"

namespace fastnn::cpu {

struct InstructionSet {
  std::string name;
  Routines<float> floats;
  Routines<double> doubles;
  bool one_multiplier = false;  // the CPU starts one multiply-add a cycle, not two
};

const InstructionSet& instruction_set();

template <class T>
const Routines<T>& routines() {
  if constexpr (std::is_same_v<T, float>) return instruction_set().floats;
  else return instruction_set().doubles;
}

}  // namespace fastnn::cpu
