// The instruction set, chosen once for the process.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "cpu/routines.h"

namespace fastnn::cpu {

struct InstructionSet {
  std::string name;
  Routines<float> floats;
  Routines<double> doubles;
};

/// The names of those that this CPU can run, best first.
std::vector<std::string> available_instruction_sets();
/// The best, or the one that FASTNN_ISA names. Throws if this CPU cannot run that.
const InstructionSet& instruction_set();

template <class T>
const Routines<T>& routines() {
  if constexpr (std::is_same_v<T, float>) return instruction_set().floats;
  else return instruction_set().doubles;
}

/// The float32 GFLOP/s that the current threads reach on registers alone.
double fma_peak();

}  // namespace fastnn::cpu
