// Vectors of 16-bit integers, whose products are summed in 32 bits.
#pragma once

#include "simd.h"

namespace fastvrf {
namespace {

// Two neighboring 16-bit integers, or one sum of products. Sums wrap around.
using Word = std::uint32_t;
using Words = Vec<Word>;

// Whether one instruction multiplies the halves and adds them to a sum: AVX-512 VNNI.
constexpr bool kFusesSums = kVectorBytes == 64;

// In each word, the product of the low halves plus that of the high ones.
FASTVRF_INLINE Words dot_halves(Words a, Words b) {
#if defined(FASTVRF_X86_VECTORS) && defined(__AVX512F__)
  return Words(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(FASTVRF_X86_VECTORS) && defined(__AVX2__)
  return Words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(FASTVRF_X86_VECTORS)
  return Words(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  const auto high = [](Words v) { return Words(Bits<Word>(v) >> 16); };
  return high(a << 16) * high(b << 16) + high(a) * high(b);
#endif
}

FASTVRF_INLINE void add_dot_halves(Words& sum, Words a, Words b) {
#if defined(FASTVRF_X86_VECTORS) && defined(__AVX512F__)
  // Not the intrinsic, whose flag would let the compiler use VNNI where it was not checked for.
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += dot_halves(a, b);
#endif
}

FASTVRF_INLINE Words add_halves(Words a, Words b) {
  using Halves = Vec<std::uint16_t>;
  return Words(Halves(a) + Halves(b));
}

// The integers nearest to the numbers of a and then of b, which must fit in 16 bits.
FASTVRF_INLINE Words nearest_halves(Vec<float> a, Vec<float> b) {
#if defined(FASTVRF_X86_VECTORS) && defined(__AVX512F__)
  const __m512i mixed = _mm512_packs_epi32(_mm512_cvtps_epi32(a), _mm512_cvtps_epi32(b));
  return Words(_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), mixed));
#elif defined(FASTVRF_X86_VECTORS) && defined(__AVX2__)
  const __m256i mixed = _mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b));
  return Words(_mm256_permute4x64_epi64(mixed, _MM_SHUFFLE(3, 1, 2, 0)));
#elif defined(FASTVRF_X86_VECTORS)
  return Words(_mm_packs_epi32(_mm_cvtps_epi32(a), _mm_cvtps_epi32(b)));
#else
  constexpr float kRound = 0x1.8p23f;  // adding it leaves the integer in the low bits
  const Words first = Words(a + kRound), second = Words(b + kRound);
  return (shuffle<Word, [](int i) { return 2 * i; }>(first, second) & 0xffff) |
         shuffle<Word, [](int i) { return 2 * i + 1; }>(first, second) << 16;
#endif
}

}  // namespace
}  // namespace fastvrf
