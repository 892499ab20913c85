// One register of the instruction set that this file is compiled for, in that set's own namespace.
#pragma once

#include <type_traits>
#include <utility>

#include "core/base.h"

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#define FASTNN_UNROLL _Pragma("GCC unroll 64")
#define FASTNN_LAMBDA __attribute__((always_inline))

namespace fastnn::cpu::FASTNN_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T>
constexpr bool kIsFloat = std::is_same_v<T, float>;

template <class T, int Bytes>
struct Register {
  // GCC drops the attribute from a dependent `using`.
  typedef T type __attribute__((vector_size(Bytes)));
};

template <class T>
struct Vec {
  using Raw = typename Register<T, kVectorBytes>::type;
  using Bits = typename Register<std::conditional_t<kIsFloat<T>, std::int32_t, std::int64_t>,
                                 kVectorBytes>::type;
  Raw raw;

  Vec() = default;
  FASTNN_INLINE Vec(Raw value) : raw(value) {}
  template <class Scalar>
    requires std::is_arithmetic_v<Scalar>
  FASTNN_INLINE Vec(Scalar value) : raw(static_cast<T>(value) - Raw{}) {}

  FASTNN_INLINE Bits bits() const { return reinterpret_cast<Bits>(raw); }
  FASTNN_INLINE static Vec from_bits(Bits bits) { return reinterpret_cast<Raw>(bits); }

  FASTNN_INLINE friend Vec operator+(Vec a, Vec b) { return a.raw + b.raw; }
  FASTNN_INLINE friend Vec operator-(Vec a, Vec b) { return a.raw - b.raw; }
  FASTNN_INLINE friend Vec operator*(Vec a, Vec b) { return a.raw * b.raw; }
  FASTNN_INLINE friend Vec operator/(Vec a, Vec b) { return a.raw / b.raw; }
  FASTNN_INLINE friend Vec operator-(Vec a) { return -a.raw; }
  FASTNN_INLINE friend Bits operator<(Vec a, Vec b) { return a.raw < b.raw; }
  FASTNN_INLINE friend Bits operator<=(Vec a, Vec b) { return a.raw <= b.raw; }
  FASTNN_INLINE friend Bits operator>(Vec a, Vec b) { return a.raw > b.raw; }
  FASTNN_INLINE friend Bits equal(Vec a, Vec b) { return a.raw == b.raw; }
  FASTNN_INLINE friend Bits is_nan(Vec a) { return a.raw != a.raw; }
  FASTNN_INLINE friend Vec select(Bits where, Vec yes, Vec no) { return where ? yes.raw : no.raw; }
  FASTNN_INLINE friend Vec abs(Vec a) { return from_bits(a.bits() & ~Vec(-0.0).bits()); }
};

// The intrinsic `name` for the width and type at hand.
#if defined(__AVX512F__)
#define FASTNN_X86(name, type) _mm512_##name##_##type
#elif defined(__AVX2__)
#define FASTNN_X86(name, type) _mm256_##name##_##type
#else
#define FASTNN_X86(name, type) _mm_##name##_##type
#endif

// A call of it. For some, AVX-512's unmasked form trips GCC 12's warning about uninitialised
// values.
#if defined(__AVX512F__)
#define FASTNN_X86_ALL(name, type, ...) _mm512_maskz_##name##_##type(-1, __VA_ARGS__)
#else
#define FASTNN_X86_ALL(name, type, ...) FASTNN_X86(name, type)(__VA_ARGS__)
#endif

/// a * b + c, rounded once wherever the instruction set can.
template <class T>
FASTNN_INLINE Vec<T> fma(Vec<T> a, Vec<T> b, Vec<T> c) {
#if defined(__FMA__)
  if constexpr (kIsFloat<T>) return FASTNN_X86(fmadd, ps)(a.raw, b.raw, c.raw);
  else return FASTNN_X86(fmadd, pd)(a.raw, b.raw, c.raw);
#elif defined(__aarch64__)
  if constexpr (kIsFloat<T>) return vfmaq_f32(c.raw, a.raw, b.raw);
  else return vfmaq_f64(c.raw, a.raw, b.raw);
#else
  return a * b + c;
#endif
}

/// These two give b unless a beats it, so also if either is NaN.
template <class T>
FASTNN_INLINE Vec<T> larger(Vec<T> a, Vec<T> b) {
#if defined(__x86_64__)
  if constexpr (kIsFloat<T>) return FASTNN_X86_ALL(max, ps, a.raw, b.raw);
  else return FASTNN_X86_ALL(max, pd, a.raw, b.raw);
#else
  return select(a > b, a, b);
#endif
}
template <class T>
FASTNN_INLINE Vec<T> smaller(Vec<T> a, Vec<T> b) {
#if defined(__x86_64__)
  if constexpr (kIsFloat<T>) return FASTNN_X86_ALL(min, ps, a.raw, b.raw);
  else return FASTNN_X86_ALL(min, pd, a.raw, b.raw);
#else
  return select(a < b, a, b);
#endif
}

template <class T>
FASTNN_INLINE Vec<T> sqrt(Vec<T> a) {
#if defined(__x86_64__)
  if constexpr (kIsFloat<T>) return FASTNN_X86_ALL(sqrt, ps, a.raw);
  else return FASTNN_X86_ALL(sqrt, pd, a.raw);
#else
  if constexpr (kIsFloat<T>) return vsqrtq_f32(a.raw);
  else return vsqrtq_f64(a.raw);
#endif
}

/// Keeps the compiler from loading a value again for each use.
template <class T>
FASTNN_INLINE Vec<T> in_register(Vec<T> a) {
#if defined(__x86_64__)
  asm("" : "+v"(a.raw));
#endif
  return a;
}

/// 0, 1, 2, ...
template <class T>
FASTNN_INLINE Vec<T> lane_numbers() {
  typename Vec<T>::Raw numbers{};
  FASTNN_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) numbers[i] = static_cast<T>(i);
  return numbers;
}

/// Access to a whole vector in memory.
template <class T>
struct Whole {
  // Unlike memcpy, this tells the compiler that a store changes nothing but values of type T.
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));

  FASTNN_INLINE Vec<T> load(const T* from) const {
    return typename Vec<T>::Raw(*reinterpret_cast<const Unaligned*>(from));
  }
  FASTNN_INLINE void store(T* to, Vec<T> value) const {
    *reinterpret_cast<Unaligned*>(to) = value.raw;
  }
  FASTNN_INLINE Vec<T> keep(Vec<T> value, Vec<T> = 0) const { return value; }
};

/// Access to a vector's first lanes. The others load as zero, and their memory is never touched.
template <class T>
class Partial {
 public:
  FASTNN_INLINE explicit Partial(Index count) : count_(static_cast<int>(count)) {}

  FASTNN_INLINE Vec<T> load(const T* from) const {
#if defined(__AVX512F__)
    if constexpr (kIsFloat<T>) return _mm512_maskz_loadu_ps(mask(), from);
    else return _mm512_maskz_loadu_pd(mask(), from);
#elif defined(__AVX2__)
    if constexpr (kIsFloat<T>) return _mm256_maskload_ps(from, mask());
    else return _mm256_maskload_pd(from, mask());
#else
    typename Vec<T>::Raw value{};
    FASTNN_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i < count_) value[i] = from[i];
    }
    return value;
#endif
  }

  FASTNN_INLINE void store(T* to, Vec<T> value) const {
#if defined(__AVX512F__)
    if constexpr (kIsFloat<T>) _mm512_mask_storeu_ps(to, mask(), value.raw);
    else _mm512_mask_storeu_pd(to, mask(), value.raw);
#elif defined(__AVX2__)
    // AMD's masked store takes longer than these pieces and their branches.
    const int words = count_ * static_cast<int>(sizeof(T) / 4);
    if (words == 8) return Whole<T>{}.store(to, value);
    float* at = reinterpret_cast<float*>(to);
    __m128 part = _mm256_castps256_ps128(reinterpret_cast<__m256>(value.raw));
    if (words & 4) {
      _mm_storeu_ps(at, part);
      part = _mm256_extractf128_ps(reinterpret_cast<__m256>(value.raw), 1);
    }
    if (words & 2) {
      _mm_storeu_si64(at + (words & 4), _mm_castps_si128(part));
      part = _mm_movehl_ps(part, part);
    }
    if (words & 1) _mm_store_ss(at + (words & 6), part);
#else
    FASTNN_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i < count_) to[i] = value.raw[i];
    }
#endif
  }

  /// `value` in the first lanes and `rest` in the others.
  FASTNN_INLINE Vec<T> keep(Vec<T> value, Vec<T> rest = 0) const {
    return select(lane_numbers<T>() < count_, value, rest);
  }

 private:
#if defined(__AVX512F__)
  FASTNN_INLINE __mmask16 mask() const { return static_cast<__mmask16>((1U << count_) - 1); }
#elif defined(__AVX2__)
  FASTNN_INLINE __m256i mask() const {
    return reinterpret_cast<__m256i>(lane_numbers<T>() < count_);
  }
#endif
  int count_;
};

/// Calls body(i, access) for each vector of `count` elements; the last one's access may be Partial.
template <class T, class Body>
FASTNN_INLINE void for_vectors(Index count, const Body& body) {
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) body(i, Whole<T>{});
  if (i < count) body(i, Partial<T>(count - i));
}

/// Lane i of the result is lane Pick(i) of a followed by b.
template <auto Pick, class T, size_t... Lane>
FASTNN_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, std::index_sequence<Lane...>) {
  return typename Vec<T>::Raw(__builtin_shufflevector(a.raw, b.raw, Pick(Lane)...));
}

/// Combines all lanes, and leaves the result in each.
template <int Distance = 1, class T, class Combine>
FASTNN_INLINE Vec<T> across_lanes(Vec<T> a, const Combine& combine) {
  if constexpr (Distance == kLanes<T>) {
    return a;
  } else {
    constexpr auto kPartner = [](int i) { return i ^ Distance; };
    const Vec<T> partners = shuffle<kPartner>(a, a, std::make_index_sequence<kLanes<T>>{});
    return across_lanes<2 * Distance>(combine(a, partners), combine);
  }
}

/// Halves the register until it is the narrowest, whose additions are the quickest.
template <class Raw, size_t... Lane>
FASTNN_INLINE auto sum_halves(Raw a, std::index_sequence<Lane...>) {
  constexpr size_t kHalf = sizeof...(Lane);
  if constexpr (sizeof(Raw) > 16) {
    return sum_halves(
        __builtin_shufflevector(a, a, Lane...) + __builtin_shufflevector(a, a, (kHalf + Lane)...),
        std::make_index_sequence<kHalf / 2>{});
  } else if constexpr (kHalf == 2) {
    a += __builtin_shufflevector(a, a, 2, 3, 2, 3);
    return (a + __builtin_shufflevector(a, a, 1, 1, 3, 3))[0];
  } else {
    return a[0] + a[1];
  }
}

template <class T>
FASTNN_INLINE T sum_lanes(Vec<T> a) {
  return sum_halves(a.raw, std::make_index_sequence<kLanes<T> / 2>{});
}

/// Transposes a square of vectors, by swapping ever larger blocks across its diagonal.
template <int Block = 1, class T>
FASTNN_INLINE void transpose_square(Vec<T> (&rows)[kLanes<T>]) {
  if constexpr (Block < kLanes<T>) {
    constexpr auto kUpper = [](int i) { return (i & Block) ? kLanes<T> + i - Block : i; };
    constexpr auto kLower = [](int i) { return (i & Block) ? kLanes<T> + i : i + Block; };
    constexpr std::make_index_sequence<kLanes<T>> kAll;
    FASTNN_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i & Block) continue;
      const Vec<T> upper = rows[i], lower = rows[i + Block];
      rows[i] = shuffle<kUpper>(upper, lower, kAll);
      rows[i + Block] = shuffle<kLower>(upper, lower, kAll);
    }
    transpose_square<2 * Block>(rows);
  }
}

}  // namespace fastnn::cpu::FASTNN_ISA
