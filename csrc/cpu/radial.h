// The gram of a covariance that depends on distance: one matrix product, then its formula in place.
#pragma once

#include "exponential.h"
#include "inner.h"
#include "ridge.h"

namespace fastvrf {
namespace {

// Copies of both sets of points, less the mean of the first, and of the parameters. Every row is
// padded with zeros to whole vectors.
template <class T>
class Centred {
  static constexpr int W = kLanes<T>;

 public:
  explicit Centred(const Radial<T>& r)
      : r_(r),
        n_(r.x.first.rows),
        count_(n_ + r.x2.first.rows),
        d_(r.x.first.cols),
        rows_(r.x.tasks * (count_ + 2), d_) {}

  // Side 0 is x. Side 1 is x2, or x again.
  Batch<T> side(int which) const { return which && r_.x2 ? rows(n_, count_ - n_) : rows(0, n_); }
  Matrix<T> points(Index task) const { return rows(0, count_)[task]; }
  Matrix<T> scales(Index task) const { return rows(count_, 1)[task]; }
  Matrix<T> frequencies(Index task) const { return rows(count_ + 1, 1)[task]; }

  void fill_in(Index task) const {
    copy_padded(r_.x[task], side(0)[task]);
    if (r_.x2) copy_padded(r_.x2[task], side(1)[task]);
    copy_padded(r_.scales[task], scales(task));
    if (r_.frequencies) copy_padded(r_.frequencies[task], frequencies(task));
    const Matrix<T> all = points(task);
    for (Index p = 0; p < d_; p += W) {
      Vec<T> centre = {};
      for (Index i = 0; i < n_; ++i) centre += load(&all(i, p));
      centre =
          centre * T(0) == T(0) ? centre / T(n_) : Vec<T>{};  // a NaN spoils its own point only
      for (Index i = 0; i < count_; ++i) store(&all(i, p), load(&all(i, p)) - centre);
    }
  }

 private:
  Batch<T> rows(Index first, Index count) const {
    const Matrix<T> all = rows_.view(0, d_);
    return {all.block(first, 0, count, d_), r_.x.tasks, (count_ + 2) * all.row_stride};
  }

  const Radial<T>& r_;
  const Index n_, count_, d_;
  const Scratch<T> rows_;
};

// k, and its derivative by the squared distance.
template <class T>
struct Profile {
  Vec<T> value, slope;
};

template <Formula F, class T>
FASTVRF_INLINE Profile<T> profile(Vec<T> square) {
  if constexpr (F == Formula::kRbf) {
    const Vec<T> value = exponential<T>(T(-0.5) * square);
    return {value, T(-0.5) * value};
  }
  Vec<T> s = T(F == Formula::kMatern32 ? 3 : 5) * square;
  for (int lane = 0; lane < kLanes<T>; ++lane) s[lane] = square_root(s[lane]);
  const Vec<T> decay = exponential<T>(-s), first = (1 + s) * decay;
  if constexpr (F == Formula::kMatern32) return {first, T(-1.5) * decay};
  return {first + T(5. / 3) * square * decay, T(-5. / 6) * first};
}

template <class T>
class RadialGram {
  static constexpr int W = kLanes<T>;
  static constexpr Index kRows = 32;  // of the gram, in one item of work
  enum { kSquare, kCos, kSin, kFacts };

 public:
  explicit RadialGram(const Radial<T>& r)
      : r_(r), centred_(r), facts_(r.x.tasks * kFacts, centred_.points(0).rows + W) {}

  void operator()(int threads) const {
    const Index tasks = r_.x.tasks, n = r_.gram.first.rows, blocks = ceil_div(n, kRows);
    threads = threads_for(double(tasks) * n * r_.gram.first.cols * (r_.x.first.cols + 32), threads);
    parallel_for(tasks, threads, [this] { return [this](Index task) { measure(task); }; });
    inner(centred_.side(0), r_.x2 ? centred_.side(1) : Batch<T>{}, r_.gram, threads);
    const auto finish = r_.formula == Formula::kRbf        ? &RadialGram::row<Formula::kRbf>
                        : r_.formula == Formula::kMatern32 ? &RadialGram::row<Formula::kMatern32>
                                                           : &RadialGram::row<Formula::kMatern52>;
    parallel_for(tasks * blocks, threads, [&] {
      return [&](Index item) {
        const Range rows = share(n, item % blocks, blocks);
        for (Index i = rows.begin; i < rows.end; ++i) (this->*finish)(item / blocks, i);
      };
    });
  }

 private:
  // For each point: its squared norm, and the cosine and sine of its phase.
  Matrix<T> facts(Index task) const {
    return facts_.view(0, 0).block(task * kFacts, 0, kFacts, centred_.points(task).rows);
  }

  // Scales the points, and notes their facts.
  void measure(Index task) const {
    centred_.fill_in(task);
    const Matrix<T> points = centred_.points(task), noted = facts(task);
    const T *scales = centred_.scales(task).data, *frequencies = centred_.frequencies(task).data;
    fill(noted.block(0, points.rows, kFacts, W), T(0));
    for (Index i = 0; i < points.rows; ++i) {
      Vec<T> square = {}, phase = {};
      for (Index p = 0; p < points.cols; p += W) {
        const Vec<T> point = load(&points(i, p)), scaled = point * load(scales + p);
        if (r_.frequencies) phase += point * load(frequencies + p);
        square += scaled * scaled;
        store(&points(i, p), scaled);
      }
      noted(kSquare, i) = sum_lanes<T>(square);
      if (!r_.frequencies) continue;
      noted(kCos, i) = __builtin_cos(sum_lanes<T>(phase));
      noted(kSin, i) = __builtin_sin(sum_lanes<T>(phase));
    }
  }

  // Turns a row of inner products into covariances.
  template <Formula F>
  void row(Index task, Index i) const {
    const Matrix<T> own = facts(task), other = own.block(0, r_.x2 ? r_.x.first.rows : 0, 0, 0);
    const Matrix<T> gram = r_.gram[task], slopes = r_.slopes[task], turns = r_.turns[task];
    for (Index j = 0; j < gram.cols; j += W) {
      const Index count = gram.cols - j;
      const Vec<T> square =
          own(kSquare, i) + load(&other(kSquare, j)) - 2 * load_some(&gram(i, j), count);
      auto [value, slope] = profile<F, T>(square < 0 ? Vec<T>{} : square);
      if (r_.frequencies) {  // the cosine and sine of a difference of phases
        const Vec<T> cos = load(&other(kCos, j)), sin = load(&other(kSin, j));
        if (turns)
          store_some(&turns(i, j), value * (own(kCos, i) * sin - own(kSin, i) * cos), count);
        const Vec<T> wave = own(kCos, i) * cos + own(kSin, i) * sin;
        value *= wave, slope *= wave;
      }
      store_some(&gram(i, j), value, count);
      if (slopes) store_some(&slopes(i, j), slope, count);
    }
    if (r_.x2) return;
    const T zero = 0 * gram(i, i);  // or NaN
    gram(i, i) = 1 + zero;
    if (slopes) slopes(i, i) = zero;
    if (turns) turns(i, i) = zero;
  }

  const Radial<T>& r_;
  const Centred<T> centred_;
  const Scratch<T> facts_;
};

}  // namespace
}  // namespace fastvrf
