// The gradients of the pairs of cancellation.h. The backward pass has no squared distances, so it
// knows those pairs by their slopes, as `steep_pairs` does in fastvrf/backends/torch/near_pairs.py.
#pragma once

#include "radial_points.h"

namespace fastvrf {
namespace {

// For each point, the size of a slope at the distance within which its pairs cancel. A pair is near
// if its slope passes both points' limits. The limit is infinite close to the center.
template <class T>
class SlopeLimits {
  static constexpr int W = kLanes<T>;
  static constexpr T kNever = __builtin_inf();

 public:
  SlopeLimits(const Radial<T>& r, const Centered<T>& centered)
      : r_(r),
        centered_(centered),
        count_(centered.points(0).rows),
        limits_(r.x.tasks, centered.narrow() ? 0 : count_ + W),
        remote_(r.x.tasks) {}

  void fill_in(Index task) const {
    remote_.data()[task] = false;
    if (centered_.narrow()) return;
    const Matrix<T> points = centered_.points(task);
    const T* scales = centered_.scales(task).data;
    T* limits = of(task, 0);
    Bits<T> remote = {};
    for (Index i = 0; i < count_; i += W) {
      const Vec<T> reach = squared_norms(points, i, scales) * T(2 / kMostCancellation);
      store(limits + i, reach);
      remote |= reach > 1;
    }
    if (!any_lane<T>(remote)) return;
    remote_.data()[task] = true;
    store(limits + count_, Vec<T>{});
    for (Index i = 0; i < count_; i += W) store(limits + i, limit_at(load(limits + i)));
  }

  // Whether the task has a point with a finite limit. Otherwise its limits are not filled in.
  bool remote(Index task) const { return remote_.data()[task]; }

  bool any_remote() const {
    for (Index task = 0; task < r_.x.tasks; ++task) {
      if (remote(task)) return true;
    }
    return false;
  }

  T* of(Index task, int side) const {
    return &limits_.view(0, 0)(task, side && r_.x2 ? r_.x.first.rows : 0);
  }

 private:
  // Of a vector of scaled points from i on, whose sums advance side by side. The last one repeats.
  static Vec<T> squared_norms(const Matrix<T> points, Index i, const T* scales) {
    Vec<T> sums[W] = {}, total = {};
    for (Index p = 0; p < points.cols; p += W) {
      const Vec<T> scale = load(scales + p);
#pragma GCC unroll 16
      for (int k = 0; k < W; ++k) {
        const Vec<T> scaled = load(&points(least(i + k, points.rows - 1), p)) * scale;
        sums[k] += scaled * scaled;
      }
    }
    transpose<T>(sums);
    for (int k = 0; k < W; ++k) total += sums[k];
    return total;
  }

  Vec<T> limit_at(Vec<T> reach) const {
    const Vec<T> square = reach < T(kVanishingSquare) ? reach : splat<T>(kVanishingSquare);
    const auto at = Profiles::select(
        r_.profile, []<class Profile>(Profile) { return &profile_at<Profile, T>; });
    return reach > 1 ? -at(square).slope : splat<T>(kNever);
  }

  const Radial<T>& r_;
  const Centered<T>& centered_;
  const Index count_;
  const Scratch<T> limits_;
  const Buffer<bool> remote_;
};

// Takes the near pairs out of a block of the gram's gradient, and sums what they give.
template <class T>
class NearPairs {
  static constexpr int W = kLanes<T>;

 public:
  // Both sides meet each pair, so both add it to the sums of W ⊙ τ² and of G ⊙ turns ⊙ τ.
  NearPairs(const Radial<T>& r, const Centered<T>& centered, const SlopeLimits<T>& limits,
            Index rows, double* of_scales, double* of_frequencies)
      : r_(r),
        centered_(centered),
        limits_(limits),
        sums_(rows + 2, rows ? r.x.first.cols : 0),
        of_scales_(of_scales),
        of_frequencies_(of_frequencies) {}

  // Starts on these points of one side.
  void begin(Index task, int side, Index row, Index rows) {
    task_ = task, side_ = side, row_ = row;
    fill(sums_.view(rows + 2, round_up(r_.x.first.cols, W)), T(0));
  }

  // The blocks pair those points with the other side's from `col` on.
  void take(Index col, const Matrix<T> slopes, const Matrix<T> grad) const {
    const T *own = limits_.of(task_, side_) + row_, *others = limits_.of(task_, 1 - side_) + col;
    for (Index i = 0; i < slopes.rows; ++i) {
      if (own[i] == T(__builtin_inf()) || !passes(slopes, i, own[i])) continue;
      Index taken = 0;
      for (Index j = 0; j < slopes.cols; j += W) {
        const Vec<T> slope = load(&slopes(i, j)), size = slope < 0 ? -slope : slope;
        const Bits<T> near = (size > own[i]) & (size > load(others + j));
        if (!any_lane<T>(near)) continue;
        for (Index lane = 0; lane < least(W, slopes.cols - j); ++lane) {
          if (!near[lane]) continue;
          add_pair(i, col + j + lane, grad(i, j + lane), slope[lane]);
          grad(i, j + lane) = 0;
          ++taken;
        }
      }
      if (taken) end_run(taken);
    }
  }

  // The gradient of the block's point i, so far.
  const T* of_point(Index i) const { return sum(2 + i); }

 private:
  T* sum(Index row) const { return &sums_.view(0, 0)(row, 0); }

  // Whether any slope in a row is larger than the limit.
  FASTVRF_INLINE static bool passes(const Matrix<T>& slopes, Index i, T limit) {
    Bits<T> steep = {};
    for (Index j = 0; j < slopes.cols; j += W) {
      const Vec<T> slope = load(&slopes(i, j));
      steep |= (slope > limit) | (slope < -limit);
    }
    return any_lane<T>(steep);
  }

  void add_pair(Index i, Index other, T grad, T slope) const {
    const Matrix<T> x = r_.x[task_], x2 = r_.x2 ? r_.x2[task_] : x;
    const Matrix<T> own = side_ ? x2 : x, others = side_ ? x : x2, turns = r_.turns[task_];
    const T *scales = centered_.scales(task_).data,
            *frequencies = centered_.frequencies(task_).data;
    const T turn = !r_.turns ? 0 : side_ ? -turns(other, row_ + i) : turns(row_ + i, other);
    const T weight = grad * slope, twist = grad * turn;
    T *squared = sum(0), *twisted = sum(1), *of_x = sum(2 + i);
    for (Index p = 0; p < x.cols; p += W) {
      const Vec<T> lag = coordinates(own, row_ + i, p) - coordinates(others, other, p);
      const Vec<T> scale = load(scales + p), term = weight * lag;
      Vec<T> pull = 2 * scale * (scale * term);
      store(squared + p, load(squared + p) + term * lag);
      if (r_.turns) {
        pull += twist * load(frequencies + p);
        store(twisted + p, load(twisted + p) + twist * lag);
      }
      store(of_x + p, load(of_x + p) + pull);
    }
  }

  // Moves the parameters' sums into doubles, so that no sum in T is long.
  void end_run(Index pairs) const {
    checkpoint(pairs * r_.x.first.cols * 4);
    T *squared = sum(0), *twisted = sum(1);
    for (Index p = 0; p < r_.x.first.cols; ++p) {
      of_scales_[p] += squared[p], of_frequencies_[p] += twisted[p];
      squared[p] = twisted[p] = 0;
    }
  }

  const Radial<T>& r_;
  const Centered<T>& centered_;
  const SlopeLimits<T>& limits_;
  const Scratch<T> sums_;  // two runs for the parameters, and then a row for each point
  double *const of_scales_, *const of_frequencies_;
  Index task_ = 0, row_ = 0;
  int side_ = 0;
};

}  // namespace
}  // namespace fastvrf
