// The gram of a covariance that depends on distance: its formula on direct differences or, for wide
// points, on one matrix product.
#pragma once

#include "inner.h"
#include "radial_points.h"

namespace fastvrf {
namespace {

template <class T>
class RadialGram : RadialPoints<T> {
  using Points = RadialPoints<T>;
  using Points::centered_, Points::facts, Points::r_, Points::subtract, Points::wave_of;
  using Points::kSquare, Points::W;
  static constexpr Index kRows = 32;  // of the gram, in one item of work
  static constexpr int kRun = 4;      // vectors whose sums over the dimensions advance side by side

 public:
  explicit RadialGram(const Radial<T>& r) : Points(r) {}

  void operator()(int threads) const {
    const Index tasks = r_.x.tasks, n = r_.gram.first.rows, blocks = ceil_div(n, kRows);
    parallel_for(tasks, threads, [this] { return [this](Index task) { this->measure(task); }; });
    if (!centered_.narrow()) {
      inner(centered_.side(0), r_.x2 ? centered_.side(1) : Batch<T>{}, r_.gram, threads);
    }
    const auto finish = centered_.narrow() ? row_routine<true>() : row_routine<false>();
    parallel_for(tasks * blocks, threads, [&] {
      return [&](Index item) {
        const Range rows = share(n, item % blocks, blocks);
        checkpoint(rows.size() * r_.gram.first.cols * 32);
        for (Index i = rows.begin; i < rows.end; ++i) (this->*finish)(item / blocks, i);
      };
    });
  }

 private:
  template <bool Narrow>
  auto row_routine() const {
    return Profiles::select(r_.profile, []<class Profile>(Profile) {
      constexpr bool kSubtracts = Narrow || Profile::kNeedsDifferences;
      return &RadialGram::row<Profile, kSubtracts>;
    });
  }

  // Whether a row of inner products may hold a pair that has canceled.
  FASTVRF_INLINE bool needs_checking(Index task, Index i) const {
    const Matrix<T> own = facts(task), gram = r_.gram[task];
    const T norm = own(kSquare, i), reach = Points::reach_of(norm);
    if (!(reach > 1)) return false;
    if (!r_.x2) gram(i, i) *= 0;  // the diagonal is set apart, and keeps only a NaN
    const T* others = &own(kSquare, r_.x2 ? r_.x.first.rows : 0);
    Vec<T> nearest = splat(reach);
    for (Index j = 0; j < gram.cols; j += W) {
      const Vec<T> square = norm + load(others + j) - 2 * load_some(&gram(i, j), gram.cols - j);
      nearest = square < nearest ? square : nearest;
    }
    return any_lane<T>(nearest < reach);
  }

  // One row of covariances, which for wide points holds their inner products until now. The check
  // for pairs that have canceled is compiled apart, so that other rows do not pay for it.
  template <class Profile, bool Narrow, bool Checked = false>
  void row(Index task, Index i) const {
    if constexpr (!Narrow && !Checked) {
      if (needs_checking(task, i)) return row<Profile, false, true>(task, i);
    }
    const Matrix<T> own = facts(task), other = own.block(0, r_.x2 ? r_.x.first.rows : 0, 0, 0);
    const Matrix<T> gram = r_.gram[task], slopes = r_.slopes[task], turns = r_.turns[task];
    const T *scales = centered_.scales(task).data, *frequencies = centered_.frequencies(task).data;
    const bool waves = bool(r_.frequencies);
    Vec<T> squares[kRun] = {}, phases[kRun] = {};
    for (Index j = 0; j < gram.cols; j += W) {
      const Index count = gram.cols - j, k = j / W % kRun;
      Vec<T> square;
      Bits<T> canceled = {};
      bool subtracted = false;
      if constexpr (Narrow) {
        if (k == 0) Points::template sum_lags<true>(own, i, &other(0, j), scales, squares);
        if (k == 0 && waves)
          Points::template sum_lags<false>(own, i, &other(0, j), frequencies, phases);
        square = squares[k];
      } else {
        const Vec<T> norms = own(kSquare, i) + load(&other(kSquare, j));
        square = norms - 2 * load_some(&gram(i, j), count);
        square = square < 0 ? Vec<T>{} : square;
        if constexpr (Checked) {
          canceled = has_canceled<T>(square, norms);
          subtracted = any_lane<T>(canceled);
        }
        if (subtracted) [[unlikely]] {
          squares[0] = square;
          subtract(task, i, j, canceled, squares, phases);
          square = squares[0];
        }
      }
      auto [value, slope] = profile_at<Profile, T>(square);
      if (waves) {
        ValueAndSlope<Vec<T>> wave;
        if constexpr (Narrow) {
          wave = Points::wave_under(value, phases[k]);
        } else {
          wave = Points::wave_between(own, i, other, j);
          if (subtracted) [[unlikely]] {
            const ValueAndSlope<Vec<T>> direct = wave_of(phases[0]);
            wave = {canceled ? direct.value : wave.value, canceled ? direct.slope : wave.slope};
          }
        }
        if (turns) store_some(&turns(i, j), value * wave.slope, count);
        value *= wave.value, slope *= wave.value;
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
};

template <class T>
void radial_gram(const Radial<T>& r, int threads) {
  const Index tasks = r.x.tasks, n = r.gram.first.rows, m = r.gram.first.cols, d = r.x.first.cols;
  threads = threads_for(double(tasks) * (n + 4) * (m + 4) * (d + 32), threads);
  run_in_groups<RadialGram<T>>(r, (n + m) * (d + 16) + n * m, threads);
}

}  // namespace
}  // namespace fastvrf
