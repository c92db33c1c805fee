// The exponential: x = k ln 2 + r, and Taylor's series in r on [-ln 2 / 2, ln 2 / 2].
//
// The relative error is under 2 epsilon. A result near the end of the normal range becomes 0, which
// keeps slow subnormal numbers out of a gram, or infinity. NaN stays NaN.
#pragma once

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
template <class T, int K = 0, Index Factorial = 1>
FASTVRF_INLINE Vec<T> taylor(Vec<T> r) {
  if constexpr (K == Exp<T>::kDegree) {
    return splat(T(1. / Factorial));
  } else {
    return taylor<T, K + 1, Factorial*(K + 1)>(r) * r + T(1. / Factorial);
  }
}

template <class T>
FASTVRF_INLINE Vec<T> exponential(Vec<T> x) {
  using C = Exp<T>;
  using U = Unsigned<T>;
  const Vec<T> shifted = x * T(1.44269504088896340736) + Trig<T>::kRound;  // k is in the low bits
  Vec<T> r = x;
  for (const T part : C::kLog2) r -= (shifted - Trig<T>::kRound) * part;
  const Vec<T> power = Vec<T>((U(shifted) << C::kFractionBits) + U(splat(T(1))));
  const Vec<T> value = x > C::kHighest ? splat(T(__builtin_inf())) : taylor<T>(r) * power;
  return x < C::kLowest ? Vec<T>{} : value;
}

}  // namespace
}  // namespace fastvrf
