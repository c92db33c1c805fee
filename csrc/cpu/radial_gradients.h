// The gradients of radial.h's gram, from the slopes that it saved. See docs/architecture.md.
#pragma once

#include "near_pairs.h"
#include "product.h"

namespace fastvrf {
namespace {

template <class T>
class RadialWorker {
  static constexpr int W = kLanes<T>;
  static constexpr Index kRows = 8 * kTileRows;

 public:
  RadialWorker(const Radial<T>& r, const Centered<T>& centered, const SlopeLimits<T>& limits,
               bool any_remote, const Terms<T>& scales, const Terms<T>& frequencies, Index parts)
      : r_(r),
        centered_(centered),
        limits_(limits),
        scales_(scales),
        frequencies_(frequencies),
        parts_(parts),
        longer_(most(r.grad.first.rows, r.grad.first.cols)),
        grad_(least(kRows, longer_), least(kDepth, longer_)),
        terms_(least(kRows, longer_), least(kDepth, longer_)),
        pulled_(least(kRows, longer_) + 2, r.x.first.cols),
        columns_(centered.narrow() ? r.x.first.cols : 0, least(kDepth, longer_)),
        of_scales_(r.x.first.cols),
        of_frequencies_(r.x.first.cols),
        near_(r, centered, limits, any_remote ? least(kRows, longer_) : 0, of_scales_.data(),
              of_frequencies_.data()) {}

  void operator()(Index item) {
    const Index part = item % parts_, d = r_.x.first.cols;
    task_ = item / parts_;
    const Matrix<T> sums = pulled_.view(2, round_up(d, W));  // for the scales and the frequencies
    fill(sums, T(0));
    for (Index p = 0; p < d; ++p) of_scales_.data()[p] = of_frequencies_.data()[p] = 0;
    for (side_ = 0; side_ < (r_.x2 ? 2 : 1); ++side_) {
      const Range rows = share(centered_.side(side_).first.rows, part, parts_);
      for (Index blocks = ceil_div(rows.size(), kRows), block = 0; block < blocks; ++block) {
        const Range some = share(rows.size(), block, blocks);
        const Matrix<T> pulled = sums.block(2, 0, some.size(), sums.cols);
        pull(rows.begin + some.begin, pulled);
        finish(rows.begin + some.begin, pulled, sums);
      }
    }
    if (centered_.narrow()) fill(sums, T(0));
    const bool subtracted = centered_.narrow() || limits_.remote(task_);
    for (Index p = 0; subtracted && p < d; ++p) {  // each pair was met from both sides
      sums(0, p) += of_scales_.data()[p] * centered_.scales(task_)(0, p);
      sums(1, p) += of_frequencies_.data()[p] / 2;
    }
    copy(sums.block(0, 0, 1, d), scales_.of(task_, part));
    if (r_.frequencies) copy(sums.block(1, 0, 1, d), frequencies_.of(task_, part));
  }

 private:
  // A matrix of the gram's shape, with this side's points as its rows.
  Matrix<T> facing(const Batch<T>& pairs) const {
    return side_ ? pairs[task_].transposed() : pairs[task_];
  }

  // pulled = (grad ⊙ slopes) times the other side's points or, if they are narrow, times the lags
  // to them; with the sums along the rows.
  void pull(Index row, const Matrix<T> pulled) {
    const Matrix<T> others = centered_.side(1 - side_)[task_];
    for (Index i = 0; i < pulled.rows; ++i) weights_[i] = turns_[i] = 0;
    const bool narrow = centered_.narrow();
    if (narrow) fill(pulled, T(0));
    if (limits_.remote(task_)) near_.begin(task_, side_, row, pulled.rows);
    for (Index col = 0; col < others.rows; col += kDepth) {
      const Index cols = least(kDepth, others.rows - col);
      const Matrix<T> grad = grad_.view(pulled.rows, cols), terms = terms_.view(pulled.rows, cols);
      const auto fetch = [&](const Matrix<T>& from, const Matrix<T>& to) {
        copy_padded(from.block(row, col, pulled.rows, cols), to);
      };
      checkpoint(pulled.rows * cols * (others.cols + 16));
      if (narrow)
        copy_padded(others.block(col, 0, cols, others.cols).transposed(),
                    columns_.view(others.cols, cols));
      fetch(facing(r_.grad), grad);
      if (!r_.x2) fetch(r_.grad[task_].transposed(), terms), add(terms, grad);
      fetch(facing(r_.slopes), terms);
      if (limits_.remote(task_)) near_.take(col, terms, grad);
      weigh(grad, terms, weights_);
      narrow
          ? weigh_lags<false>(terms, row, pulled)
          : multiply(terms, Panels<T>::of(others.block(col, 0, cols, 0)), pulled, set_if(col == 0));
      if (r_.turns) fetch(facing(r_.turns), terms), weigh(grad, terms, turns_);
      if (r_.turns && narrow) weigh_lags<true>(terms, row, pulled);
    }
  }

  // Adds up terms ⊙ lags, and terms ⊙ lags² unless the terms are grad ⊙ turns.
  template <bool Turns>
  void weigh_lags(const Matrix<T> terms, Index row, const Matrix<T> pulled) {
    for (Index p = 0; p < r_.x.first.cols; ++p) {
      Vec<T> total = {};
      Index i = 0;
      for (; i + 4 <= terms.rows; i += 4) total += weigh_rows<Turns, 4>(terms, row, i, p, pulled);
      for (; i < terms.rows; ++i) total += weigh_rows<Turns, 1>(terms, row, i, p, pulled);
      (Turns ? of_frequencies_ : of_scales_).data()[p] +=
          (Turns && side_ ? -1 : 1) * sum_lanes<T>(total);
    }
  }

  // In dimension p, for some rows from i on, whose sums advance side by side.
  template <bool Turns, int Rows>
  FASTVRF_INLINE Vec<T> weigh_rows(const Matrix<T>& terms, Index row, Index i, Index p,
                                   const Matrix<T>& pulled) const {
    const Matrix<T> points = centered_.side(side_)[task_], columns = columns_.view(0, 0);
    Vec<T> first[Rows] = {}, second[Rows] = {}, total = {};
    for (Index j = 0; j < terms.cols; j += W) {
#pragma GCC unroll 4
      for (int k = 0; k < Rows; ++k) {
        const Vec<T> lag = points(row + i + k, p) - load(&columns(p, j));
        const Vec<T> term = load(&terms(i + k, j)) * lag;
        first[k] += term, second[k] += term * lag;
      }
    }
#pragma GCC unroll 4
    for (int k = 0; k < Rows; ++k) {
      total += Turns ? first[k] : second[k];
      if constexpr (!Turns) pulled(i + k, p) += sum_lanes<T>(first[k]);
    }
    return total;
  }

  static void add(const Matrix<T> from, const Matrix<T> to) {
    for (Index i = 0; i < to.rows; ++i) {
      for (Index j = 0; j < to.cols; j += W) store(&to(i, j), load(&to(i, j)) + load(&from(i, j)));
    }
  }

  // terms ⊙= grad, and each row's sum is added to `sums`.
  static void weigh(const Matrix<T> grad, const Matrix<T> terms, T* sums) {
    for (Index i = 0; i < terms.rows; ++i) {
      Vec<T> sum = {};
      for (Index j = 0; j < terms.cols; j += W) {
        const Vec<T> term = load(&terms(i, j)) * load(&grad(i, j));
        store(&terms(i, j), term);
        sum += term;
      }
      sums[i] += sum_lanes<T>(sum);
    }
  }

  void finish(Index row, const Matrix<T> pulled, const Matrix<T> sums) const {
    const Matrix<T> points = centered_.side(side_)[task_];
    const T sign = side_ ? -1 : 1;
    const bool narrow = centered_.narrow();
    for (Index p = 0; p < pulled.cols; p += W) {
      const Vec<T> scale = load(&centered_.scales(task_)(0, p));
      const Vec<T> frequency = r_.turns ? load(&centered_.frequencies(task_)(0, p)) : Vec<T>{};
      Vec<T> of_scale = {}, of_frequency = {};
      for (Index i = 0; i < pulled.rows; ++i) {
        const Vec<T> point = load(&points(row + i, p));
        const Vec<T> pull = load(&pulled(i, p));
        const Vec<T> of_scaled = 2 * scale * (narrow ? pull : weights_[i] * point - pull);
        store(&pulled(i, p), of_scaled * scale + sign * turns_[i] * frequency);
        of_scale += of_scaled * point;
        of_frequency += sign * turns_[i] * point;
      }
      store(&sums(0, p), load(&sums(0, p)) + of_scale);
      store(&sums(1, p), load(&sums(1, p)) + of_frequency);
    }
    for (Index i = 0; limits_.remote(task_) && i < pulled.rows; ++i) {
      for (Index p = 0; p < pulled.cols; p += W) {
        store(&pulled(i, p), load(&pulled(i, p)) + load(near_.of_point(i) + p));
      }
    }
    const Matrix<T> result = (side_ ? r_.x2_grad : r_.x_grad)[task_];
    copy(pulled.block(0, 0, pulled.rows, result.cols),
         result.block(row, 0, pulled.rows, result.cols));
  }

  const Radial<T>& r_;
  const Centered<T>& centered_;
  const SlopeLimits<T>& limits_;
  const Terms<T>&scales_, &frequencies_;
  const Index parts_, longer_;
  const Scratch<T> grad_, terms_, pulled_, columns_;
  const Buffer<double> of_scales_, of_frequencies_;  // from direct differences
  NearPairs<T> near_;
  T weights_[kRows], turns_[kRows];  // the row sums of grad ⊙ slopes, and of grad ⊙ turns
  Index task_ = 0;
  int side_ = 0;
};

template <class T>
void radial_gradients(const Radial<T>& r, int threads) {
  const Index tasks = r.x.tasks, n = r.grad.first.rows, m = r.grad.first.cols;
  threads = threads_for(double(tasks) * n * m * (r.x.first.cols + 16), threads);
  const Centered<T> centered(r);
  const SlopeLimits<T> limits(r, centered);
  parallel_for(tasks, threads,
               [&] { return [&](Index task) { centered.fill_in(task), limits.fill_in(task); }; });
  const bool any_remote = limits.any_remote();
  const Index parts = least(parts_to_balance(tasks, threads), most(n, m));
  const Terms<T> scales(r.scales_grad, parts), frequencies(r.frequencies_grad, parts);
  parallel_for(tasks * parts, threads, [&] {
    return RadialWorker<T>(r, centered, limits, any_remote, scales, frequencies, parts);
  });
  scales.add_up(threads);
  frequencies.add_up(threads);
}

}  // namespace
}  // namespace fastvrf
