#include "cpu/threads.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "cpu/simd/control.h"

namespace fastnn::cpu {

struct alignas(128) Counter {
  std::atomic<Index> value = 0;
};

/// Tasks are numbered on from call to call, so no counter is ever reset and a late thread finds
/// the calls that it missed already done.
struct Team {
  explicit Team(int threads) : next(threads) {}

  bool reached(Index goal) const { return done.value.load() >= goal; }

  bool spin(Index goal, int rounds) const {
    for (int i = 0; i < rounds && !reached(goal); ++i) relax();
    return reached(goal);
  }

  void finish(Index tasks, Index goal) {
    if (tasks == 0 || done.value.fetch_add(tasks) + tasks < goal || sleepers == 0) return;
    const std::scoped_lock lock(mutex);
    woken.notify_all();
  }

  void wait(Index goal) {
    using Clock = std::chrono::steady_clock;
    const auto patience = Clock::now() + std::chrono::microseconds(100);
    while (!spin(goal, 32)) {
      if (Clock::now() < patience) continue;
      std::unique_lock lock(mutex);
      ++sleepers;
      woken.wait(lock, [&] { return reached(goal); });
      --sleepers;
    }
  }

  std::vector<Counter> next;  // for each thread's lane, the first task that nobody has claimed
  Counter done;
  std::atomic<int> sleepers = 0;
  std::mutex mutex;
  std::condition_variable woken;
};

/// Claims and runs what is left in a lane. Returns how many tasks that was.
Index Worker::drain(int lane, Index tasks, Borrowed<Share> task) {
  const Range range = Share{lane, count_}.of(tasks);
  std::atomic<Index>& next = team_->next[lane].value;
  Index ran = 0;
  for (Index seen = next.load(std::memory_order_relaxed);;) {
    const Index index = greater(seen - issued_, range.begin);
    if (index >= range.end) return ran;
    if (!next.compare_exchange_weak(seen, issued_ + index + 1, std::memory_order_relaxed)) continue;
    task({index, tasks});
    seen = issued_ + index + 1;
    ++ran;
  }
}

void Worker::share(Index tasks, Borrowed<Share> task) {
  if (count_ == 1) {
    for (Index index = 0; index < tasks; ++index) task({index, tasks});
    return;
  }
  const Index goal = issued_ + tasks;
  team_->finish(drain(index_, tasks, task), goal);
  // Looking into other lanes moves cache lines, so first give their owners a moment.
  if (!team_->spin(goal, 32)) {
    for (int i = 1; i < count_ && !team_->reached(goal); ++i) {
      team_->finish(drain((index_ + i) % count_, tasks, task), goal);
    }
    team_->wait(goal);
  }
  issued_ = goal;
}

void parallel(int threads, Borrowed<Worker&> body) {
  const auto work = [&](Worker worker) {
    const FlushDenormals mode;
    body(worker);
  };
  // A plan may outlive a fork, and runs on any number of threads.
  if (threads == 1 || !can_start_threads()) return work({nullptr, 0, 1});
#ifdef _OPENMP
  Team team(threads);
#pragma omp parallel num_threads(threads)
  work({&team, omp_get_thread_num(), omp_get_num_threads()});
#endif
}

void parallel(int threads, double cycles, Borrowed<Worker&> body) {
  using Clock = std::chrono::steady_clock;
  // OpenMP waits for every thread at the end of a region, also for one that has no core.
  constexpr double kShortCycles = 1e6;
  constexpr auto kLate = std::chrono::milliseconds(2),
                 kLongestRest = std::chrono::milliseconds(200);
  if (threads == 1 || cycles > kShortCycles) return parallel(threads, body);
  thread_local Clock::time_point alone_until;
  const auto start = Clock::now();
  if (start < alone_until) return parallel(1, body);
  parallel(threads, body);
  const auto end = Clock::now();
  if (end - start > kLate)
    alone_until = end + std::min<Clock::duration>(10 * (end - start), kLongestRest);
}

}  // namespace fastnn::cpu
