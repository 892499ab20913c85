// From sums in registers to memory.
#pragma once

#include "cpu/routines/families.h"

namespace fastnn::cpu::FASTNN_ISA {

/// Row m of the result starts at c(m), and `last` is the access to its last vector.
template <class T, int Rows, int Vectors, class RowOfC, class Last>
FASTNN_INLINE void store_tile(Vec<T> (&sums)[Rows][Vectors], Index first_row, const RowOfC& c,
                              bool accumulate, const Epilogue<T>& epilogue, Last last) {
  const auto for_each_sum = [&](const auto& body) FASTNN_LAMBDA {
    FASTNN_UNROLL
    for (int m = 0; m < Rows; ++m) {
      FASTNN_UNROLL
      for (int v = 0; v < Vectors - 1; ++v)
        body(sums[m][v], first_row + m, v * kLanes<T>, Whole<T>{});
      body(sums[m][Vectors - 1], first_row + m, (Vectors - 1) * kLanes<T>, last);
    }
  };
  const auto [bias, relu, mask] = epilogue;
  const bool finishes = bias || relu || mask.data;

  if (accumulate && !finishes) {
    // Each row is stored before the next is read, since they may overlap.
    return for_each_sum([&](Vec<T>& sum, Index m, Index n, auto access)
                            FASTNN_LAMBDA { access.store(c(m) + n, sum + access.load(c(m) + n)); });
  }
  if (accumulate) {
    for_each_sum([&](Vec<T>& sum, Index m, Index n, auto access)
                     FASTNN_LAMBDA { sum = sum + access.load(c(m) + n); });
  }
  if (const T* const values = bias) {
    for_each_sum([&](Vec<T>& sum, Index, Index n, auto access)
                     FASTNN_LAMBDA { sum = sum + access.load(values + n); });
  }
  if (relu) {
    for_each_sum([](Vec<T>& sum, Index, Index, auto)
                     FASTNN_LAMBDA { sum = formula::ReLU::value(sum); });
  }
  if (const In<T> gate = mask; gate.data) {
    for_each_sum([&](Vec<T>& sum, Index m, Index n, auto access) FASTNN_LAMBDA {
      sum = formula::ReLU::gradient(access.load(gate.row(m) + n), sum);
    });
  }
  for_each_sum([&](Vec<T>& sum, Index m, Index n, auto access)
                   FASTNN_LAMBDA { access.store(c(m) + n, sum); });
}

}  // namespace fastnn::cpu::FASTNN_ISA
