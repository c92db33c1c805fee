// The exponential: x = k ln 2 + r, and Taylor's series in r on [-ln 2 / 2, ln 2 / 2].
//
// The relative error is under 2 epsilon. A result near the end of the normal range becomes 0, which
// keeps slow subnormal numbers out of a gram, or infinity. NaN stays NaN.
#pragma once

#include "lockstep.h"
#include "trig.h"

namespace fastvrf {
namespace {

template <class T>
struct Exp;

// ln 2 is split so that k times its first part is exact.
template <>
struct Exp<float> {
  static constexpr float kLowest = -87, kHighest = 88, kLog2[] = {0x1.62e4p-1f, 0x1.7f7d1cp-20f};
  static constexpr int kDegree = 7, kFractionBits = 23;
};

template <>
struct Exp<double> {
  static constexpr double kLowest = -708, kHighest = 709;
  static constexpr double kLog2[] = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
  static constexpr int kDegree = 13, kFractionBits = 52;
};

// 1 / K! + r / (K + 1)! + ..., up to the degree.
template <class T, int K = 0, Index Factorial = 1, class V>
FASTVRF_INLINE auto taylor(const V& r) {
  if constexpr (K == Exp<T>::kDegree) {
    return T(1. / Factorial);
  } else {
    return taylor<T, K + 1, Factorial*(K + 1)>(r) * r + T(1. / Factorial);
  }
}

// series · 2ᵏ, or 0 for an x below the range. k is in the low bits of `shifted`.
template <class T>
FASTVRF_INLINE Vec<T> times_power(Vec<T> series, Vec<T> shifted, Vec<T> x) {
  using C = Exp<T>;
  using U = Unsigned<T>;
  const Vec<T> power = Vec<T>((U(shifted) << C::kFractionBits) + U(splat(T(1))));
  return x < C::kLowest ? Vec<T>{} : series * power;
}

// For a Vec or a Lockstep of x ≤ kHighest.
template <class T, class V>
FASTVRF_INLINE V bounded_exponential(const V& x) {
  const V shifted = x * T(1.44269504088896340736) + Trig<T>::kRound;
  const V k = shifted - Trig<T>::kRound;
  const V r = x - k * Exp<T>::kLog2[0] - k * Exp<T>::kLog2[1];
  return each_vector<V>([](auto... v) { return times_power<T>(v...); }, taylor<T>(r), shifted, x);
}

template <class T>
FASTVRF_INLINE Vec<T> exponential(Vec<T> x) {
  return x > Exp<T>::kHighest ? splat(T(__builtin_inf())) : bounded_exponential<T>(x);
}

}  // namespace
}  // namespace fastvrf
