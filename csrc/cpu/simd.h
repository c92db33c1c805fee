// Vectors of the widest size that this translation unit is compiled for.
#pragma once

#include <type_traits>
#include <utility>

#include "operands.h"

#if defined(__x86_64__) && !defined(FASTVRF_VECTOR_BYTES)
#define FASTVRF_X86_VECTORS
#include <immintrin.h>
#endif

namespace fastvrf {
namespace {

#if defined(FASTVRF_VECTOR_BYTES)  // lets a test run a width that the processor lacks
constexpr int kVectorBytes = FASTVRF_VECTOR_BYTES;
#elif defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};
template <class T>
using Vec = typename VectorOf<T>::type;
template <class T>
using Bits = Vec<std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>>;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
constexpr bool kCanRound = std::is_same_v<T, float>;  // precision="fast" leaves doubles as they are

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index most(Index a, Index b) { return a < b ? b : a; }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

inline float square_root(float x) { return __builtin_sqrtf(x); }
inline double square_root(double x) { return __builtin_sqrt(x); }

template <class T>
FASTVRF_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
FASTVRF_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
FASTVRF_INLINE void store(T* to, Vec<T> v) {
  typedef Vec<T> Unaligned __attribute__((aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = v;  // unlike memcpy, known not to alias sizes and pointers
}

#if defined(FASTVRF_X86_VECTORS) && defined(__AVX512F__)
#define FASTVRF_MASKS
constexpr bool kHasMasks = true;  // with which a part of a vector moves as fast as a whole one
#else
constexpr bool kHasMasks = false;
#endif

// The first `count` lanes, where the end of a row may come before the end of a vector.
template <class T>
FASTVRF_INLINE Vec<T> load_some(const T* from, Index count) {
  if (count >= kLanes<T>) return load(from);
#if defined(FASTVRF_MASKS)
  return Vec<T>(_mm512_maskz_loadu_epi32((1u << count * sizeof(T) / 4) - 1, from));
#else
  Vec<T> v = {};
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T> - 1; ++i) v[i] = i < count ? from[i] : 0;
  return v;
#endif
}

template <class T>
FASTVRF_INLINE void store_some(T* to, Vec<T> v, Index count) {
  if (count >= kLanes<T>) return store(to, v);
#if defined(FASTVRF_MASKS)
  _mm512_mask_storeu_epi32(to, (1u << count * sizeof(T) / 4) - 1, __m512i(v));
#else
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T> - 1; ++i) {
    if (i < count) to[i] = v[i];
  }
#endif
}

// Lane i of the result is lane pick(i) of a and b laid end to end.
template <class T, auto pick, int... I>
FASTVRF_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, pick(I)...);
#else
  return __builtin_shuffle(a, b, Bits<T>{pick(I)...});
#endif
}

template <class T, auto pick>
FASTVRF_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b) {
  return shuffle<T, pick>(a, b, std::make_integer_sequence<int, kLanes<T>>{});
}

template <class T, int Step = kLanes<T> / 2>
FASTVRF_INLINE T sum_lanes(Vec<T> v) {
  if constexpr (Step == 0) {
    return v[0];
  } else {
    return sum_lanes<T, Step / 2>(v + shuffle<T, [](int i) { return i ^ Step; }>(v, v));
  }
}

// Swaps the off-diagonal blocks of every 2 × 2 arrangement of blocks, from Size lanes wide upwards.
template <class T, int Size>
FASTVRF_INLINE void swap_blocks(Vec<T>* rows) {
  constexpr int W = kLanes<T>;
  if constexpr (Size < W) {
#pragma GCC unroll 16
    for (int i = 0; i < W; ++i) {
      if (i & Size) continue;
      const Vec<T> a = rows[i], b = rows[i + Size];
      rows[i] = shuffle<T, [](int j) { return j & Size ? W + j - Size : j; }>(a, b);
      rows[i + Size] = shuffle<T, [](int j) { return j & Size ? W + j : j + Size; }>(a, b);
    }
    swap_blocks<T, 2 * Size>(rows);
  }
}

// Transposes a square of vectors: first within 16-byte groups, where interleaving is cheapest.
template <class T>
FASTVRF_INLINE void transpose(Vec<T>* rows) {
  constexpr int W = kLanes<T>, G = 16 / sizeof(T);
#pragma GCC unroll 2
  for (int round = 1; round < G; round *= 2) {
    Vec<T> mixed[W];
#pragma GCC unroll 16
    for (int i = 0; i < W; i += 2) {
      const Vec<T> a = rows[i / G * G + i % G / 2], b = rows[i / G * G + (G + i % G) / 2];
      mixed[i] = shuffle<T, [](int j) { return j % 2 * W + j / G * G + j % G / 2; }>(a, b);
      mixed[i + 1] =
          shuffle<T, [](int j) { return j % 2 * W + j / G * G + (G + j % G) / 2; }>(a, b);
    }
#pragma GCC unroll 16
    for (int i = 0; i < W; ++i) rows[i] = mixed[i];
  }
  swap_blocks<T, G>(rows);
}

template <class V>
V sum_of(V a, V b) {
  return a + b;
}

// Lane i of the result joins the lanes of vectors[i].
template <class T, class Join>
FASTVRF_INLINE Vec<T> join_each(Vec<T>* vectors, Join join) {
  transpose<T>(vectors);
  Vec<T> joined = vectors[0];
  for (int i = 1; i < kLanes<T>; ++i) joined = join(joined, vectors[i]);
  return joined;
}

}  // namespace
}  // namespace fastvrf
