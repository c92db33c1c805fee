// The spectral mixture's gram, for one point of x against a strip of x2: a point in each lane.
#pragma once

#include <limits>

#include "exponential.h"
#include "parallel.h"

namespace fastvrf {
namespace {

constexpr double kTurn = 6.28318530717958647693, kDecay = -kTurn * kTurn / 2;

template <class T>
class Strip {
  static constexpr int W = kLanes<T>, kStep = 2;  // dimensions whose cosines are taken in step
  static constexpr Index kRun = 64;               // dimensions in a sum that starts from zero
  static constexpr T kSmallest = std::numeric_limits<T>::min();
  static constexpr T kTiny = std::numeric_limits<T>::epsilon() * std::numeric_limits<T>::epsilon();

 public:
  explicit Strip(const Mixture<T>& s)
      : s_(s),
        components_(s.weights.first.cols),
        d_(s.x.first.cols),
        padded_(round_up(d_, kStep)),
        parameters_(2 * components_, padded_),
        vectors_(3 * padded_) {
    fill(parameters_.view(2 * components_, padded_), T(0));
    for (Index p = d_; p < padded_; ++p) lags()[p] = Vec<T>{};
  }

  const T* frequencies(Index q) const { return &parameters_.view(0, 0)(2 * q, 0); }  // 2π μ
  const T* decays(Index q) const { return &parameters_.view(0, 0)(2 * q + 1, 0); }   // −2π² v
  Vec<T>* lags() const { return vectors_.data(); }
  Vec<T>* ratios() const { return vectors_.data() + padded_; }  // −tan: see `component`

  // Lanes past the last point repeat it.
  void move_to(Index task, Index col) {
    if (task != task_) read_parameters(task_ = task);
    const Matrix<T> others = (s_.x2 ? s_.x2 : s_.x)[task];
    for (int lane = 0; lane < W; ++lane) {
      const Index j = least(col + lane, others.rows - 1);
      for (Index p = 0; p < d_; ++p) columns()[p][lane] = others(j, p);
    }
  }

  void face(Index i) const {
    checkpoint(32 * W * components_ * d_);
    const Matrix<T> x = s_.x[task_];
    for (Index p = 0; p < d_; ++p) lags()[p] = x(i, p) - columns()[p];
  }

  // One component, without its weight. With Slope, its derivative by the phase of dimension p is
  // itself times ratios()[p]. No cosine is left at zero, so that this holds there too.
  template <bool Slope, bool Far = false>
  Vec<T> component(Index q) const {
    const T *frequency = frequencies(q), *decay = decays(q);
    Vec<T>*const lag = lags(), *const ratio = ratios();
    Vec<T> product = splat(T(1)), exponent = {};
    Unsigned<T> seen = {};
    for (Index start = 0; start < padded_; start += kRun) {
      Vec<T> sum = {};
      for (Index p = start, end = least(start + kRun, padded_); p < end; p += kStep) {
        Vec<T> phase[kStep], cos[kStep], slope[kStep];
        for (int v = 0; v < kStep; ++v) phase[v] = lag[p + v] * frequency[p + v];
        waves<Slope, Far>(phase, cos, slope, seen);
        for (int v = 0; v < kStep; ++v) {
          sum += lag[p + v] * lag[p + v] * decay[p + v];
          if constexpr (Slope) cos[v] = cos[v] == 0 ? splat(kTiny) : cos[v];
          if constexpr (Slope) ratio[p + v] = slope[v] / cos[v];
          product *= cos[v];
        }
      }
      exponent += sum;
      const auto tiny = (product < kSmallest) & (product > -kSmallest);
      product = tiny ? Vec<T>{} : product;  // else slow
    }
    if (!Far && any_past_limit<T>(seen)) return component<Slope, true>(q);
    return product * exponential<T>(exponent);
  }

 private:
  Vec<T>* columns() const { return vectors_.data() + 2 * padded_; }

  void read_parameters(Index task) const {
    const Matrix<T> rows = parameters_.view(0, 0);
    for (Index q = 0; q < components_; ++q) {
      for (Index p = 0; p < d_; ++p) {
        rows(2 * q, p) = kTurn * s_.means[task](q, p);
        rows(2 * q + 1, p) = kDecay * s_.variances[task](q, p);
      }
    }
  }

  template <bool Slope, bool Far>
  FASTVRF_INLINE static void waves(const Vec<T>* phase, Vec<T>* cos, Vec<T>* slope,
                                   Unsigned<T>& seen) {
    if constexpr (!Far) return cosine_vectors<kStep, Slope>(phase, T(1), cos, slope, seen);
    for (int i = 0; i < kStep * W; ++i) {
      cos[i / W][i % W] = __builtin_cos(phase[i / W][i % W]);
      if constexpr (Slope) slope[i / W][i % W] = -__builtin_sin(phase[i / W][i % W]);
    }
  }

  const Mixture<T>& s_;
  const Index components_, d_, padded_;
  const Scratch<T> parameters_;
  const Buffer<Vec<T>> vectors_;
  Index task_ = -1;
};

// A self-gram's lower half is computed, and mirrored.
template <class T>
void mixture_gram(const Mixture<T>& s, int threads) {
  constexpr int W = kLanes<T>;
  const Index strips = ceil_div(s.gram.first.cols, W);
  parallel_for(s.x.tasks * strips, threads, [&] {
    return [&, strip = Strip<T>(s)](Index item) mutable {
      const Index task = item / strips, col = item % strips * W;
      const Matrix<T> gram = s.gram[task], weights = s.weights[task];
      strip.move_to(task, col);
      for (Index i = s.x2 ? 0 : col; i < gram.rows; ++i) {
        strip.face(i);
        Vec<T> total = {};
        for (Index q = 0; q < weights.cols; ++q) {
          total += weights(0, q) * strip.template component<false>(q);
        }
        const Index count = least(W, (s.x2 ? gram.cols : i + 1) - col);
        store_some(&gram(i, col), total, count);
        for (Index lane = 0; !s.x2 && lane < count; ++lane) gram(col + lane, i) = total[lane];
      }
    };
  });
}

}  // namespace
}  // namespace fastvrf
