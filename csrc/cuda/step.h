// What changes from step to step lies in device memory, so that a recorded graph can be replayed.
#pragma once

#include <climits>

#include "core/backend.h"

namespace fastnn::cuda {

constexpr size_t kSources = 3;

/// The rows of one source for a chunk: its visit v is row order[v], or row v without an order.
struct Feed {
  ArrayView array;
  const Index* order = nullptr;
};

/// What the steps that are sent to the device together have in common.
struct Chunk {
  Feed feeds[kSources];
  const double* class_weight = nullptr;
  double loss_scale = 1, clip_norm = 0, clip_value = 0;
};

struct Step {
  int number;  // within the run
  int first;   // visit within the chunk
  Key key;
  formula::StepConstants constants;
};

/// What a run reports. A Scores::Channel for each channel follows, if errors are measured.
struct Totals {
  static constexpr int kRunning = INT_MAX;
  static constexpr unsigned long long kNoFault = ULLONG_MAX;
  /// A fault is a visit followed by the leading bits of the double found there.
  static constexpr int kValueBits = 36;

  double loss = 0, correct = 0, judged = 0;
  unsigned long long faults[kSources] = {kNoFault, kNoFault, kNoFault};
  /// Twice the number of the first step that diverged, plus one if that was in its update. Thus a
  /// step's update happens whole or not at all, whichever of its threads comes first.
  int halt = kRunning;

  FASTNN_INLINE Scores::Channel* channels() { return reinterpret_cast<Scores::Channel*>(this + 1); }
};

}  // namespace fastnn::cuda
