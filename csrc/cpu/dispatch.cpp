#include "cpu/dispatch.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "core/shape.h"
#include "cpu/threads.h"

namespace fastnn::cpu {

using Fill = void(Routines<float>&, Routines<double>&);
// clang-format off
namespace avx512 { Fill fill; }
namespace avx2 { Fill fill; }
namespace neon { Fill fill; }
namespace baseline { Fill fill; }
// clang-format on

namespace {

struct Candidate {
  std::string name;
  Fill* fill;
};

std::vector<Candidate> candidates() {
#if defined(FASTNN_AVX)
  std::vector<Candidate> found;
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    found.push_back({"avx512", avx512::fill});
  }
  if (has_avx2) found.push_back({"avx2", avx2::fill});
  found.push_back({"baseline", baseline::fill});
  return found;
#elif defined(__x86_64__)
  return {{"baseline", baseline::fill}};
#else
  // Every AArch64 CPU has NEON.
  return {{"neon", neon::fill}, {"baseline", neon::fill}};
#endif
}

InstructionSet choose() {
  const char* forced = std::getenv("FASTNN_ISA");
  std::string names;
  for (const Candidate& candidate : candidates()) {
    names += (names.empty() ? "" : ", ") + candidate.name;
    if (forced && *forced && candidate.name != forced) continue;
    InstructionSet chosen{candidate.name, {}, {}};
#if defined(FASTNN_AVX)
    // Zen 4 runs a 512-bit multiply-add on both of its 256-bit units.
    chosen.one_multiplier = candidate.name == "avx512" && __builtin_cpu_is("amdfam19h");
#endif
    candidate.fill(chosen.floats, chosen.doubles);
    return chosen;
  }
  throw std::invalid_argument(join("FASTNN_ISA is ", forced, ", but this CPU runs only ", names));
}

}  // namespace

std::vector<std::string> available_instruction_sets() {
  std::vector<std::string> names;
  for (const Candidate& candidate : candidates()) names.push_back(candidate.name);
  return names;
}

const InstructionSet& instruction_set() {
  static const InstructionSet chosen = choose();
  return chosen;
}

std::string instruction_set_name() { return instruction_set().name; }

double fma_peak() {
  using Clock = std::chrono::steady_clock;
  const auto burn = routines<float>().burn;
  const int threads = thread_count();
  double best = 0;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const auto start = Clock::now();
    parallel(threads,
             [&](Worker& worker) { worker.share(threads, [&](Share) { burn(5'000'000); }); });
    const std::chrono::duration<double, std::nano> time = Clock::now() - start;
    best = std::max(best, 2 * burn(1) * 5'000'000 * threads / time.count());
  }
  return best;
}

}  // namespace fastnn::cpu
