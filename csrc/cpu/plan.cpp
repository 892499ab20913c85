// Runs a schedule, batch after batch, inside one parallel region.
#include "cpu/plan.h"

#include "cpu/memory.h"
#include "cpu/rewrite.h"
#include "cpu/threads.h"

namespace fastnn::cpu {
namespace {

using Clock = std::chrono::steady_clock;

class CpuPlan final : public Plan {
 public:
  explicit CpuPlan(Builder built)
      : built_(std::move(built)),
        schedule_(make_schedule(built_.program, built_.all_needs, built_.threads)),
        kept_(allocate(schedule_.kept_bytes)) {
    for (size_t id = 0; id < schedule_.placements.size(); ++id) {
      const Tensor& tensor = built_.program.tensors[id];
      const auto [local, offset] = schedule_.placements[id];
      addresses_.push_back({local ? Address::kLocal : static_cast<size_t>(tensor.home),
                            static_cast<Index>(offset) / size_of(built_.program.dtype),
                            tensor.stride});
    }
  }

  size_t arena_bytes() const override {
    return schedule_.shared_bytes + schedule_.threads * schedule_.thread_bytes;
  }
  size_t bytes() const override { return kept_.bytes + built_.table_bytes; }
  std::string describe() const override {
    return fastnn::describe(schedule_, built_.all_needs, built_.rows());
  }

  Index run(Run& run) override {
    run.bind(Home::Rows, run.arena);
    run.bind(Home::Single, run.arena);
    run.bind(Home::Kept, kept_.data());
    const bool prepared = built_.program.steady_weights && kept_version_ == run.weights_version;
    std::atomic<Index> finished = 0;
    const auto batches = static_cast<double>(ceil_div(run.end - run.first, built_.rows()));
    parallel(schedule_.threads, batches * schedule_.cycles, [&](Worker& worker) {
      const Index steps = with_type(built_.program.dtype,
                                    [&]<class T>() { return run_steps<T>(worker, run, prepared); });
      for (Index most = 0; most < steps && !finished.compare_exchange_weak(most, steps);) {
      }
    });
    if (run.segment == 0) kept_version_ = run.weights_version;
    return finished;
  }

 private:
  /// Returns the batches that this thread saw finished. Each thread watches the clock for itself:
  /// one that stays longer than the others finishes its batch without them.
  template <class T>
  Index run_steps(Worker& worker, Run& run, bool prepared) const {
    Step step{run, addresses_.data(), {}};
    std::ranges::copy(run.homes, step.bases.begin());
    step.bases[Address::kLocal] =
        run.arena + schedule_.shared_bytes + worker.index() * schedule_.thread_bytes;

    for (step.first = run.first; step.first < run.end; step.first += step.rows, ++step.index) {
      if (step.index > 0 && Clock::now() >= run.deadline) break;
      step.rows = lesser(built_.rows(), run.end - step.first);
      if (run.rule) {
        step.constants = run.rule->constants(run.rates[run.rates.size() == 1 ? 0 : step.index],
                                             run.updates_before + step.index + 1);
      }
      const size_t begin = run.segment > 0 ? schedule_.segment_ends[run.segment - 1]
                           : prepared      ? schedule_.prepare_stages
                                           : 0;
      for (size_t i = begin; i < schedule_.segment_ends[run.segment]; ++i) {
        const Stage& stage = schedule_.stages[i];
        worker.share(std::ssize(stage.tasks),
                     [&](Share task) { run_share<T>(stage, step, stage.tasks[task.index]); });
        if (run.diverged.load(std::memory_order_relaxed)) return step.index;
      }
      prepared = built_.program.steady_weights;
    }
    return step.index;
  }

  template <class T>
  void run_share(const Stage& stage, const Step& step, Share share) const {
    T* const scratch = reinterpret_cast<T*>(step.bases[Address::kLocal]);
    const auto run_job = [&](const Job& job, const Task<T>& task) {
      for (const int index : job.kernels) {
        if constexpr (std::is_same_v<T, float>) built_.kernels[index].floats(task);
        else built_.kernels[index].doubles(task);
      }
    };
    for (const Job& job : stage.jobs) {
      if (job.slice_rows == 0) {
        run_job(job, {routines<T>(), step, 0, step.rows, share, scratch});
        continue;
      }
      const Range rows = share.of(step.rows);
      const Index slice = even_piece(rows.size(), job.slice_rows);
      for (Index first = rows.begin; first < rows.end; first += slice) {
        run_job(job, {routines<T>(), step, first, lesser(slice, rows.end - first), {}, scratch});
      }
    }
  }

  Builder built_;
  Schedule schedule_;
  std::vector<Address> addresses_;
  Buffer kept_;
  std::uint64_t kept_version_ = 0;
};

}  // namespace

std::unique_ptr<Plan> make_plan(Program program, int threads) {
  Builder builder(std::move(program), threads);
  lower_program(builder);
  builder.prune();
  return std::make_unique<CpuPlan>(std::move(builder));
}

}  // namespace fastnn::cpu
