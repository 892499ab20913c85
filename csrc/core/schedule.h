// Groups a backend's kernels into stages and lays their tensors out in one arena.
//
// Within a stage nothing depends on anything else, apart from the kernels of a chain: those run one
// after the other on a slice of the rows, and what passes between them never leaves the cache.
// No choice made here changes a result, so all of them may depend on the number of threads.
#pragma once

#include "core/program.h"

namespace fastnn {

enum class Scope : std::uint8_t {
  Prepare,  // reads weights alone, and runs before all else
  Rows,     // treats each row by itself, so it can join a chain
  Batch,    // needs all rows
  Pause,
};

/// What the planner knows of a kernel.
struct Needs {
  std::string name;
  Scope scope = Scope::Rows;
  std::vector<Id> reads = {}, writes = {};  // kNone is ignored
  double cycles = 0;                        // a rough estimate, for the whole batch on one core
  Index scratch = 0;                        // elements for each thread
  Index least_rows = 1;                     // below this a slice is inefficient
  Index pieces = kMaxElements;              // more shares than this are inefficient
  Index most_tasks = kMaxElements;          // even ones a thread, where each repeats some work
  bool heavy = false;                       // its weights should be split, not its rows
};

struct Job {
  std::vector<int> kernels;
  Index slice_rows = 0;  // of a chain; 0 for one kernel that divides its own work
};

struct Stage {
  std::vector<Job> jobs;
  // Each takes that share of every job. Their counts differ, so a kernel may divide its work only
  // through Share::of(), or by asking whether it has the first or the last share.
  std::vector<Share> tasks;
};

struct Placement {
  bool local = false;  // holds one slice, in each thread's own part of the arena
  size_t offset = 0;   // bytes from the start of its home
};

struct Schedule {
  double cycles = 0;  // of one batch on one core
  int threads = 1;    // as many as pay
  std::vector<Stage> stages;
  size_t prepare_stages = 0;
  std::vector<size_t> segment_ends;   // in stages
  std::vector<Placement> placements;  // by tensor
  // The arena is the shared part and then a part for each thread: scratch, then local tensors.
  size_t shared_bytes = 0, thread_bytes = 0, kept_bytes = 0;
};

Schedule make_schedule(const Program& program, const std::vector<Needs>& kernels, int threads);
/// Fills in the placements and sizes of a schedule that has its stages.
void lay_out_arena(Schedule& schedule, const Program& program, const std::vector<Needs>& kernels);
std::string describe(const Schedule& schedule, const std::vector<Needs>& kernels, Index rows);

template <class Body>
void for_each_tensor(const Needs& kernel, const Body& body) {
  for (const auto* list : {&kernel.reads, &kernel.writes}) {
    for (const Id id : *list) {
      if (id != kNone) body(id);
    }
  }
}

}  // namespace fastnn
