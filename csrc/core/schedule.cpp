#include "core/schedule.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace fastnn {
namespace {

// Of a whole step, for one more thread to pay. Weights that change must travel between the caches.
constexpr double kCyclesPerThread = 12'000, kCyclesPerUpdatingThread = 60'000;
constexpr double kCyclesToSplit = 2'500;    // of a stage or kernel, for a barrier to pay
constexpr double kCyclesPerTask = 100'000;  // beyond this, finer tasks let idle threads help
constexpr Index kMostTasksPerThread = 8;
// A thread's last task should be at most a quarter of its work, but not shorter than this.
constexpr Index kTailsPerThread = 4;
constexpr double kCyclesPerTail = 25'000;
constexpr Index kSliceBytes = 32 << 10;  // what one kernel should touch of a slice
constexpr Index kMostSliceBytes = 512 << 10;
constexpr Index kMostSliceRows = 96;

struct Position {
  int stage = -1, job = -1;
  bool operator==(const Position&) const = default;
};

/// Puts each kernel in the earliest stage that its inputs allow, keeping row kernels in order.
class Stager {
 public:
  Stager(const Program& program, const std::vector<Needs>& kernels, Schedule& schedule)
      : program_(program),
        kernels_(kernels),
        schedule_(schedule),
        writer_(program.tensors.size()),
        readers_(program.tensors.size()) {}

  void place(int index) {
    const Needs& kernel = kernels_[index];
    Position position;
    if (kernel.scope != Scope::Rows) {
      position = add_job(earliest(kernel, {}));
    } else if (spreads(kernel)) {
      position = last_rows_ = add_job(std::max(earliest(kernel, {}), last_rows_.stage + 1));
      chain_ = {};
    } else {
      position = join_chain(kernel);
    }
    job_at(position).kernels.push_back(index);
    for (const Id id : kernel.reads) {
      if (id != kNone) readers_[id].push_back(position);
    }
    for (const Id id : kernel.writes) {
      if (id != kNone) writer_[id] = position;
    }
  }

  /// Whatever is placed next comes after all that is placed so far. Returns the number of stages.
  size_t fence() {
    floor_ = static_cast<int>(schedule_.stages.size());
    chain_ = {};
    return schedule_.stages.size();
  }

 private:
  struct Chain {
    Position position;
    Index least_rows = 1, row_bytes = 1;
  };

  Job& job_at(Position p) { return schedule_.stages[p.stage].jobs[p.job]; }

  Position add_job(int stage) {
    if (stage >= std::ssize(schedule_.stages)) schedule_.stages.resize(stage + 1);
    auto& jobs = schedule_.stages[stage].jobs;
    jobs.emplace_back();
    return {stage, static_cast<int>(jobs.size() - 1)};
  }

  /// The first stage after every kernel that this one must follow, those of job `own` apart.
  int earliest(const Needs& kernel, Position own) const {
    int stage = floor_;
    const auto follow = [&](Position other) {
      if (other != own) stage = std::max(stage, other.stage + 1);
    };
    for_each_tensor(kernel, [&](Id id) { follow(writer_[id]); });
    for (const Id id : kernel.writes) {
      if (id != kNone) std::ranges::for_each(readers_[id], follow);
    }
    return stage;
  }

  /// Whether slices of the rows would serve the threads badly.
  bool spreads(const Needs& kernel) const {
    const Index threads = schedule_.threads, rows = program_.rows;
    const bool uneven = 5 * round_up(rows, threads) > 6 * rows;
    return kernel.heavy || (threads > 1 && kernel.cycles >= kCyclesToSplit &&
                            (uneven || rows < threads * kernel.least_rows));
  }

  Position join_chain(const Needs& kernel) {
    Index row_bytes = 1;
    for_each_tensor(kernel, [&](Id id) {
      const Tensor& tensor = program_.tensors[id];
      if (tensor.stride > 0) row_bytes += tensor.size * size_of(program_.dtype);
    });
    const Index least_rows = lesser(kernel.least_rows, program_.rows);
    Chain joined{chain_.position, greater(chain_.least_rows, least_rows),
                 greater(chain_.row_bytes, row_bytes)};
    // A kernel that wants many rows must not drag a large slice through the cache.
    const Index apart = greater(chain_.least_rows * chain_.row_bytes, least_rows * row_bytes);
    const bool fits = joined.least_rows * joined.row_bytes <= greater(kMostSliceBytes, apart);
    if (!fits || earliest(kernel, chain_.position) > chain_.position.stage) {
      last_rows_ = add_job(std::max(earliest(kernel, {}), last_rows_.stage + 1));
      joined = {last_rows_, least_rows, row_bytes};
    }
    chain_ = joined;
    job_at(chain_.position).slice_rows = lesser(
        program_.rows, within(kSliceBytes / chain_.row_bytes, chain_.least_rows, kMostSliceRows));
    return chain_.position;
  }

  const Program& program_;
  const std::vector<Needs>& kernels_;
  Schedule& schedule_;
  std::vector<Position> writer_;
  std::vector<std::vector<Position>> readers_;
  int floor_ = 0;
  Position last_rows_;
  Chain chain_;
};

/// Whether one of two kernels writes what the other uses.
bool conflict(const Needs& a, const Needs& b) {
  bool found = false;
  for_each_tensor(a, [&](Id id) { found |= std::ranges::count(b.writes, id) > 0; });
  for_each_tensor(b, [&](Id id) { found |= std::ranges::count(a.writes, id) > 0; });
  return found;
}

/// What is derived anew in every step is made as late as possible, so that it needs memory only
/// briefly. Stages that this empties are dropped.
void postpone_preparing(Schedule& schedule, const std::vector<Needs>& kernels) {
  std::vector<Stage>& stages = schedule.stages;
  const auto waits_for = [&](const Stage& stage, const Needs& kernel) {
    return std::ranges::any_of(stage.jobs, [&](const Job& job) {
      return std::ranges::any_of(job.kernels, [&](int i) { return conflict(kernels[i], kernel); });
    });
  };
  while (schedule.prepare_stages > 0) {
    const size_t from = --schedule.prepare_stages;
    for (const Job& job : std::exchange(stages[from].jobs, {})) {
      size_t to = from;
      while (to + 1 < schedule.segment_ends.front() &&
             !waits_for(stages[to + 1], kernels[job.kernels[0]])) {
        ++to;
      }
      stages[to].jobs.push_back(job);
    }
    if (!stages[from].jobs.empty()) continue;
    stages.erase(stages.begin() + static_cast<Index>(from));
    for (size_t& end : schedule.segment_ends) --end;
  }
}

double cycles_of(const Job& job, const std::vector<Needs>& kernels) {
  double cycles = 0;
  for (const int index : job.kernels) cycles += kernels[index].cycles;
  return cycles;
}

/// Into how many even tasks a thread's work in a stage can be cut at little cost.
Index count_tasks(const Stage& stage, const std::vector<Needs>& kernels, double cycles, Index rows,
                  int threads) {
  Index most = kMostTasksPerThread;
  for (const Job& job : stage.jobs) {
    if (job.slice_rows > 0) {
      most = lesser(most, rows / job.slice_rows / threads);
    } else if (2 * cycles_of(job, kernels) > cycles) {
      most = lesser(most, kernels[job.kernels[0]].pieces / threads);
    }
    if (4 * cycles_of(job, kernels) > cycles) {
      for (const int index : job.kernels) most = lesser(most, kernels[index].most_tasks);
    }
  }
  // A power of two, so that shares of the usual batch sizes stay even.
  const auto wanted = static_cast<Index>(cycles / threads / kCyclesPerTask);
  return static_cast<Index>(std::bit_floor(static_cast<size_t>(within(wanted, 1, most))));
}

/// The same number of tasks for each thread. Where those are few, the last is halved again, so that
/// a thread on a slower or busier core leaves something for the others to take.
std::vector<Share> cut(const Stage& stage, const std::vector<Needs>& kernels, Index rows,
                       int threads) {
  double cycles = 0;
  for (const Job& job : stage.jobs) cycles += cycles_of(job, kernels);
  if (threads == 1 || cycles < kCyclesToSplit) return {Share{}};
  const Index each = count_tasks(stage, kernels, cycles, rows, threads);
  const auto can_halve = [&](Share share) {
    return 2 * share.count <= kTailsPerThread * threads &&
           cycles / static_cast<double>(2 * share.count) >= kCyclesPerTail;
  };
  std::vector<Share> tasks;
  for (Index i = 0; i < each * threads; ++i) {
    Share rest{i, each * threads};
    for (; (i + 1) % each == 0 && can_halve(rest); rest = {2 * rest.index + 1, 2 * rest.count})
      tasks.push_back({2 * rest.index, 2 * rest.count});
    tasks.push_back(rest);
  }
  return tasks;
}

/// The share of the threads' time that is work, by the kernels' own estimates.
double evenness(const Schedule& schedule, const std::vector<Needs>& kernels, Index rows) {
  double work = 1, time = 1;
  for (const Stage& stage : schedule.stages) {
    for (const Job& job : stage.jobs) {
      const Index pieces = job.slice_rows > 0 ? rows : kernels[job.kernels[0]].pieces;
      const Index busiest = stage.tasks.size() == 1 ? pieces : ceil_div(pieces, schedule.threads);
      work += cycles_of(job, kernels);
      time += cycles_of(job, kernels) * static_cast<double>(busiest * schedule.threads) /
              static_cast<double>(pieces);
    }
  }
  return work / time;
}

}  // namespace

Schedule make_schedule(const Program& program, const std::vector<Needs>& kernels, int threads) {
  double cycles = 0;
  for (const Needs& kernel : kernels) {
    if (kernel.scope != Scope::Prepare || !program.steady_weights) cycles += kernel.cycles;
  }
  const double enough = program.steady_weights ? kCyclesPerThread : kCyclesPerUpdatingThread;
  Schedule schedule;
  schedule.cycles = cycles;
  schedule.threads = static_cast<int>(std::clamp<double>(cycles / enough, 1, threads));

  Stager stager(program, kernels, schedule);
  for (int i = 0; i < std::ssize(kernels); ++i) {
    if (kernels[i].scope == Scope::Prepare) stager.place(i);
  }
  schedule.prepare_stages = stager.fence();
  for (int i = 0; i < std::ssize(kernels); ++i) {
    if (kernels[i].scope == Scope::Pause) {
      schedule.segment_ends.push_back(stager.fence());
    } else if (kernels[i].scope != Scope::Prepare) {
      stager.place(i);
    }
  }
  schedule.segment_ends.push_back(stager.fence());
  if (!program.steady_weights) postpone_preparing(schedule, kernels);

  for (Stage& stage : schedule.stages)
    stage.tasks = cut(stage, kernels, program.rows, schedule.threads);
  lay_out_arena(schedule, program, kernels);
  return schedule;
}

std::string describe(const Schedule& schedule, const std::vector<Needs>& kernels, Index rows) {
  std::string text =
      join(schedule.threads, " threads, ", std::llround(100 * evenness(schedule, kernels, rows)),
           "% even, ", schedule.shared_bytes, " shared bytes, ", schedule.thread_bytes,
           " bytes a thread\n");
  for (size_t i = 0; i < schedule.stages.size(); ++i) {
    text += join("stage ", i, ": ", schedule.stages[i].tasks.size(), " tasks\n");
    for (const Job& job : schedule.stages[i].jobs) {
      text += join("  ", std::llround(cycles_of(job, kernels)), " cycles, ",
                   job.slice_rows > 0 ? join("slices of ", job.slice_rows, " rows:") : "spread:");
      for (const int index : job.kernels) text += " " + kernels[index].name;
      text += "\n";
    }
  }
  return text;
}

}  // namespace fastnn
