// Cosine and sine from one range reduction: x = kπ + r, and polynomials in r on [-π/2, π/2].
//
// The absolute error is under 2 epsilon for |x| ≤ kLimit. Beyond that a float is taken as a double,
// and for larger doubles, NaN and infinity libm is called, which is right at any size.
#pragma once

#include "simd.h"

namespace fastvrf {
namespace {

template <class T>
struct Trig;

// π is split so that k times either of its first two parts is exact even without a fused
// multiply-add. The polynomials are Chebyshev fits in r² of (cos r − 1) / r² and (sin r − r) / r³.
template <>
struct Trig<float> {
  static constexpr float kLimit = 8192, kRound = 0x1.8p23f;
  static constexpr float kPi[] = {0x1.92p+1f, 0x1.fb4p-11f, 0x1.4442d2p-23f};
  static constexpr float kCos[] = {-2.62925841e-7f, 2.47743662e-5f, -1.38886488e-3f, 4.16666592e-2f,
                                   -0.5f};
  static constexpr float kSin[] = {2.63428252e-6f, -1.98225929e-4f, 8.33324105e-3f, -0.16666666f};
};

template <>
struct Trig<double> {
  static constexpr double kLimit = 1 << 22, kRound = 0x1.8p52;
  static constexpr double kPi[] = {0x1.921fb544p+1, 0x1.0b4611a6p-33, 0x1.3198a2e037073p-68};
  static constexpr double kCos[] = {4.62707754269526644e-14, -1.14646417942033678e-11,
                                    2.08766293581022433e-9,  -2.7557317743994211e-7,
                                    2.4801587292262676e-5,   -1.38888888888600289e-3,
                                    4.16666666666663263e-2,  -0.5};
  static constexpr double kSin[] = {2.7311288666722242e-15, -7.64394491098891817e-13,
                                    1.6058976515758236e-10, -2.50521076046834216e-8,
                                    2.7557319219066356e-6,  -1.98412698412546144e-4,
                                    8.33333333333331538e-3, -0.166666666666666666};
};

template <class T>
using Unsigned = Vec<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

// sum = 1 + u · polynomial(u).
template <int Count, class T, int N>
FASTVRF_INLINE void horner(const T (&coefficients)[N], const Vec<T>* u, Vec<T>* sum) {
  for (int v = 0; v < Count; ++v) sum[v] = splat(coefficients[0]);
#pragma GCC unroll 8
  for (int i = 1; i <= N; ++i) {
    for (int v = 0; v < Count; ++v) sum[v] = sum[v] * u[v] + (i < N ? coefficients[i] : 1);
  }
}

// Sets the top bit of `seen` where |x| is past the limit.
template <class T>
FASTVRF_INLINE void note_limit(Vec<T> x, Unsigned<T>& seen) {
  using U = Unsigned<T>;
  seen |= U(splat(Trig<T>::kLimit)) - (U(x) & ~U(splat(-T(0))));
}

// Count vectors in step, since each alone is one long chain of dependent operations.
template <int Count, bool Slope, class T>
FASTVRF_INLINE void cosine_vectors(const Vec<T>* x, T scale, Vec<T>* cos, Vec<T>* slope,
                                   Unsigned<T>& seen) {
  using C = Trig<T>;
  using U = Unsigned<T>;
  constexpr int kSignBit = 8 * sizeof(T) - 1;
  Vec<T> r[Count], k[Count], u[Count], signed_scale[Count], sum[Count];
  for (int v = 0; v < Count; ++v) {
    r[v] = x[v];
    note_limit<T>(r[v], seen);
    k[v] = r[v] * T(0.318309886183790671538) + C::kRound;  // the integer is now in the low bits
  }
  for (int v = 0; v < Count; ++v) {
    signed_scale[v] = Vec<T>(U(k[v]) << kSignBit ^ U(splat(scale)));
    k[v] -= C::kRound;
  }
  for (const T part : C::kPi) {
    for (int v = 0; v < Count; ++v) r[v] -= k[v] * part;
  }
  for (int v = 0; v < Count; ++v) u[v] = r[v] * r[v];
  horner<Count>(C::kCos, u, sum);
  for (int v = 0; v < Count; ++v) cos[v] = signed_scale[v] * sum[v];
  if constexpr (Slope) {
    horner<Count>(C::kSin, u, sum);
    for (int v = 0; v < Count; ++v) slope[v] = -r[v] * signed_scale[v] * sum[v];
  }
}

// Fast features are multiples of this, times their scale. A run of their products fits in 32 bits.
constexpr float kFeatureGrid = 0x1p-11f;

FASTVRF_INLINE Vec<float> on_grid(Vec<float> value) {
  constexpr float kRound = Trig<float>::kRound * kFeatureGrid;
  return value + kRound - kRound;
}

// As `cosine_vectors`, from x = 2kπ + r and minimax polynomials on [-π, π] that err by under 5e-5.
// The results are rounded to the grid.
template <int Count, bool Slope>
FASTVRF_INLINE void short_cosine_vectors(const Vec<float>* x, float scale, Vec<float>* cos,
                                         Vec<float>* slope, Unsigned<float>& seen) {
  using C = Trig<float>;
  constexpr float kCos[] = {1.89195124e-5f, -1.3421233e-3f, 4.15171972e-2f, -0.499850452f};
  constexpr float kSin[] = {2.17999243e-6f, -1.9342303e-4f, 8.31537887e-3f, -0.166645107f};
  Vec<float> r[Count], u[Count], sum[Count];
  for (int v = 0; v < Count; ++v) {
    note_limit<float>(x[v], seen);
    const Vec<float> turns = x[v] * 0.159154943f + C::kRound - C::kRound;
    r[v] = x[v] - turns * 6.28318531f;
    u[v] = r[v] * r[v];
  }
  horner<Count>(kCos, u, sum);
  for (int v = 0; v < Count; ++v) cos[v] = scale * on_grid(sum[v]);
  if constexpr (Slope) {
    horner<Count>(kSin, u, sum);
    for (int v = 0; v < Count; ++v) slope[v] = -scale * on_grid(r[v] * sum[v]);
  }
}

template <class T>
FASTVRF_INLINE bool any_past_limit(Unsigned<T> seen) {
  return sum_lanes<T>(Bits<T>(seen) < 0 ? splat(T(1)) : 0) != 0;
}

// What is made beside the cosine: nothing, its derivative, or the sine.
enum class Beside { kNothing, kSlope, kSine };

// The same from memory to memory, for x = product + shift + bias.
template <int Count, Beside Other, bool Fast, class T>
FASTVRF_INLINE void cosine_vectors(const T* product, T shift, const T* bias, T scale, T* cos,
                                   T* other, Unsigned<T>& seen) {
  constexpr int W = kLanes<T>;
  constexpr bool kBoth = Other != Beside::kNothing;
  Vec<T> x[Count], values[Count], slopes[Count];
  for (int v = 0; v < Count; ++v) x[v] = load(product + v * W) + shift + load(bias + v * W);
  if constexpr (Fast) {
    short_cosine_vectors<Count, kBoth>(x, scale, values, slopes, seen);
  } else {
    cosine_vectors<Count, kBoth>(x, scale, values, slopes, seen);
  }
  for (int v = 0; v < Count; ++v) store(cos + v * W, values[v]);
  for (int v = 0; kBoth && v < Count; ++v) {
    store(other + v * W, Other == Beside::kSine ? -slopes[v] : slopes[v]);
  }
}

// Mends the lanes of one vector that are past the limit: in double, and past its limit by libm.
template <Beside Other, bool Fast, class T>
void mend_far(Vec<T> x, T scale, T* cos, T* other) {
  constexpr int W = kLanes<T>, kWide = kLanes<double>, kCount = W / kWide;
  constexpr bool kBoth = Other != Beside::kNothing;
  const Bits<T> near = (x >= -Trig<T>::kLimit) & (x <= Trig<T>::kLimit);
  if (!any_past_limit<T>(Unsigned<T>(~near))) return;
  Vec<double> wide[kCount], values[kCount], slopes[kCount];
  for (int i = 0; i < W; ++i) wide[i / kWide][i % kWide] = x[i];
  Unsigned<double> seen = {};
  const double factor = Fast ? 1 : scale;
  cosine_vectors<kCount, kBoth>(wide, factor, values, slopes, seen);
  for (int i = 0, far = any_past_limit<double>(seen); far && i < W; ++i) {
    if (__builtin_fabs(x[i]) <= Trig<double>::kLimit) continue;
    values[i / kWide][i % kWide] = factor * __builtin_cos(x[i]);
    if constexpr (kBoth) slopes[i / kWide][i % kWide] = -factor * __builtin_sin(x[i]);
  }
  const auto mend = [&](T* to, const Vec<double>* from, T sign) {
    Vec<T> narrow;
    for (int i = 0; i < W; ++i) narrow[i] = from[i / kWide][i % kWide];
    if constexpr (Fast) narrow = scale * on_grid(narrow);
    store(to, near ? load(to) : sign * narrow);
  };
  mend(cos, values, 1);
  if constexpr (kBoth) mend(other, slopes, Other == Beside::kSine ? -1 : 1);
}

// cos = scale · cos(x) and other = ∓scale · sin(x), where x = product + shifts (one for each row,
// if any) + bias. All are scratch, with rows padded to whole vectors.
template <Beside Other, class T, bool Fast = false>
void cosines(const Matrix<T> product, const T* shifts, const T* bias, T scale, const Matrix<T> cos,
             const Matrix<T> other) {
  constexpr int kCount = Fast && Other == Beside::kNothing ? 4 : 2, W = kLanes<T>;
  Unsigned<T> seen = {};
  for (Index i = 0; i < product.rows; ++i) {
    const T shift = shifts ? shifts[i] : 0, *from = &product(i, 0);
    T *to = &cos(i, 0), *second = &other(i, 0);
    Index j = 0;
    for (; j + kCount * W <= product.cols; j += kCount * W) {
      cosine_vectors<kCount, Other, Fast>(from + j, shift, bias + j, scale, to + j, second + j,
                                          seen);
    }
    for (; j < product.cols; j += W) {
      cosine_vectors<1, Other, Fast>(from + j, shift, bias + j, scale, to + j, second + j, seen);
    }
  }
  if (!any_past_limit<T>(seen)) return;
  for (Index i = 0; i < product.rows; ++i) {
    for (Index j = 0; j < product.cols; j += W) {
      const Vec<T> x = load(&product(i, j)) + (shifts ? shifts[i] : 0) + load(bias + j);
      mend_far<Other, Fast>(x, scale, &cos(i, j), &other(i, j));
    }
  }
}

}  // namespace
}  // namespace fastvrf
