// The processor's controls that the thread layer needs. Every CPU of an architecture has them.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace fastnn::cpu {

#if defined(__x86_64__)
inline void relax() { _mm_pause(); }
inline std::uint64_t float_mode() { return _mm_getcsr(); }
inline void set_float_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
constexpr std::uint64_t kFlushingMode = 0x9f80;
#elif defined(__aarch64__)
inline void relax() { asm volatile("isb"); }
inline std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
constexpr std::uint64_t kFlushingMode = 1 << 24;
#else
#error "fastnn runs on x86-64 and AArch64"
#endif

/// While it lives: round to nearest, no traps, and denormal results become zero. A dead unit's
/// moments would otherwise decay into denormals, which some CPUs handle a hundred times slower.
class FlushDenormals {
 public:
  FlushDenormals() { set_float_mode(kFlushingMode); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { set_float_mode(saved_); }

 private:
  std::uint64_t saved_ = float_mode();
};

}  // namespace fastnn::cpu
