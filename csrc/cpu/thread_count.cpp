// How many threads to use: what the user set, or else what the process is allowed.
#include <sched.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>

#include "core/fork.h"
#include "core/shape.h"
#include "cpu/threads.h"

namespace fastnn::cpu {
namespace {

constexpr int kMostThreads = 1024;

/// The quota that one control group's folder states, in either version's files.
int group_quota(const std::filesystem::path& folder) {
  double quota = 0, period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>(std::ceil(quota / period)) : 0;
}

int default_count() {
  const char* asked = std::getenv("OMP_NUM_THREADS");
  if (const long count = asked ? std::strtol(asked, nullptr, 10) : 0; count > 0) {
    return static_cast<int>(lesser(count, kMostThreads));
  }
  int count = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  if (cpu_set_t cpus; sched_getaffinity(0, sizeof cpus, &cpus) == 0) count = CPU_COUNT(&cpus);
#endif
  const int quota = cpu_quota("/");
  return static_cast<int>(within(count, 1, quota > 0 ? quota : kMostThreads));
}

/// Whether this process came from fork() without exec(), before the library was loaded.
bool born_of_fork() {
  constexpr unsigned kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC
  std::string line, field;
  std::getline(std::ifstream("/proc/self/stat"), line);
  // The flags are the seventh field after the command's name, which may itself hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int i = 0; i < 6; ++i) fields >> field;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

[[maybe_unused]] const bool forked_before_loading = born_of_fork();
// Early, since a program that links the static library may call it from a global's constructor.
[[gnu::init_priority(101)]] std::atomic<int> chosen_count = default_count();
thread_local int own_limit = 0;

}  // namespace

bool can_start_threads() {
#ifdef _OPENMP
  // A forked child inherits OpenMP's record of a team but not its threads, and would wait forever.
  return !forked_before_loading && fork_generation() == 0;
#else
  return false;
#endif
}

int thread_count() {
  if (!can_start_threads()) return 1;
  return own_limit > 0 ? std::min<int>(own_limit, chosen_count) : chosen_count.load();
}

void set_thread_count(int count) {
  require(count >= 1 && count <= kMostThreads, "the number of threads must be from 1 to ",
          kMostThreads, ", got ", count);
  chosen_count = count;
}

int limit_own_threads(int count) { return std::exchange(own_limit, count); }

int cpu_quota(const std::string& root) {
  const std::filesystem::path top = root;
  std::ifstream groups(top / "proc/self/cgroup");
  int tightest = 0;
  // Each line is "id:controllers:path", and version 2 names no controllers.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // Every group above ours binds too, and a container sees its own group as the top one.
    for (const std::string& mount : {controllers, std::string(controllers.empty() ? "" : "cpu")}) {
      for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
        const int quota = group_quota(top / "sys/fs/cgroup" / mount / group);
        if (quota > 0 && (tightest == 0 || quota < tightest)) tightest = quota;
        if (group.empty()) break;
      }
    }
  }
  return tightest;
}

}  // namespace fastnn::cpu
