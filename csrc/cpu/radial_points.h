// The points of a covariance that depends on distance, prepared once for all their pairs.
#pragma once

#include "cancellation.h"
#include "parallel.h"
#include "product.h"
#include "profiles.h"

namespace fastvrf {
namespace {

constexpr Index kFewDimensions = 16;  // as in fastvrf/covariances/geometry.py
constexpr double kLargePhase = 32;    // past which a float's rounding shows in a cosine

// Of three numbers; if some are NaN, one of the others.
template <class T>
FASTVRF_INLINE Vec<T> median(Vec<T> a, Vec<T> b, Vec<T> c) {
  const auto lower = [](Vec<T> u, Vec<T> v) { return ((u < v) | (v != v)) ? u : v; };
  const auto upper = [](Vec<T> u, Vec<T> v) { return ((u > v) | (v != v)) ? u : v; };
  return upper(lower(a, b), lower(upper(a, b), c));
}

// Copies of both sets of points, centered unless they are `narrow`, and of the parameters. Every
// row is padded with zeros to whole vectors.
template <class T>
class Centered {
  static constexpr int W = kLanes<T>;

 public:
  explicit Centered(const Radial<T>& r)
      : r_(r),
        n_(r.x.first.rows),
        count_(n_ + r.x2.first.rows),
        d_(r.x.first.cols),
        rows_(r.x.tasks * (count_ + 2), d_) {}

  // Whether differences are taken directly.
  bool narrow() const { return d_ <= kFewDimensions || Profiles::kNeedsDifferences[r_.profile]; }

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
    if (!narrow()) center(points(task));
  }

 private:
  // As `centered` in fastvrf/covariances/geometry.py. A product with values takes the middle of x2,
  // so that no row of its result depends on another.
  void center(const Matrix<T> all) const {
    const bool on_x2 = r_.values && r_.x2;
    const Index first = on_x2 ? n_ : 0, count = on_x2 ? count_ - n_ : n_;
    const Index decider = r_.x2 && !on_x2 ? n_ : 0;
    const T* samples[9];
    for (Index k = 0; k < 9; ++k) {
      const Index row = (2 * k + 1) * most(count, 3) / 18;
      samples[k] = &all(row < most(count, 2) ? first + least(row, count - 1) : decider, 0);
    }
    for (Index p = 0; p < d_; p += W) {
      const auto sample = [&](int k) {
        const Vec<T> value = load(samples[k] + p);
        return value + T(0) * value;  // NaN for infinity
      };
      const auto third = [&](int k) { return median<T>(sample(k), sample(k + 3), sample(k + 6)); };
      Vec<T> center = median<T>(third(0), third(1), third(2));
      center = center == center ? center : Vec<T>{};
      for (Index i = 0; i < count_; ++i) store(&all(i, p), load(&all(i, p)) - center);
    }
  }

  Batch<T> rows(Index first, Index count) const {
    const Matrix<T> all = rows_.view(0, d_);
    return {all.block(first, 0, count, d_), r_.x.tasks, (count_ + 2) * all.row_stride};
  }

  const Radial<T>& r_;
  const Index n_, count_, d_;
  const Scratch<T> rows_;
};

// What a gram and its product with values both start from.
template <class T>
class RadialPoints {
 protected:
  static constexpr int W = kLanes<T>;
  static constexpr int kLongestRun = 5;  // vectors of facts that may be read from any column on
  enum { kSquare, kCos, kSin, kWideFacts };

  explicit RadialPoints(const Radial<T>& r)
      : r_(r),
        centered_(r),
        fact_count_(centered_.narrow() ? r.x.first.cols : Index(kWideFacts)),
        facts_(r.x.tasks * fact_count_, centered_.points(0).rows + kLongestRun * W) {}

  // A column for each point: its coordinates if it is narrow, and otherwise its squared norm, and
  // the cosine and sine of its phase.
  Matrix<T> facts(Index task) const {
    return facts_.view(0, 0).block(task * fact_count_, 0, fact_count_, centered_.points(task).rows);
  }

  // Notes the points' facts, and scales those that are wide.
  void measure(Index task) const {
    centered_.fill_in(task);
    const Matrix<T> points = centered_.points(task), noted = facts(task);
    const T *scales = centered_.scales(task).data, *frequencies = centered_.frequencies(task).data;
    fill(noted.block(0, points.rows, fact_count_, kLongestRun * W), T(0));
    if (centered_.narrow()) return copy(points.transposed(), noted);
    bool large_phases = false;
    for (Index i = 0; i < points.rows; ++i) {
      Vec<T> square = {}, phase = {};
      for (Index begin = 0; begin < points.cols; begin += kDepth) {  // in runs, each from zero
        const Index end = least(begin + kDepth, points.cols);
        Vec<T> run = {};
        for (Index p = begin; p < end; p += W) {
          const Vec<T> point = load(&points(i, p)), scaled = point * load(scales + p);
          if (r_.frequencies) phase += point * load(frequencies + p);
          run += scaled * scaled;
          store(&points(i, p), scaled);
        }
        square += run;
      }
      noted(kSquare, i) = sum_lanes<T>(square);
      if (!r_.frequencies) continue;
      noted(kCos, i) = __builtin_cos(sum_lanes<T>(phase));
      noted(kSin, i) = __builtin_sin(sum_lanes<T>(phase));
      large_phases |= sum_lanes<T>(phase * phase) > kLargePhase * kLargePhase;
    }
    if (large_phases && sizeof(T) < sizeof(double)) note_phases_in_double(task);
  }

  // The cosine of each phase, and its derivative.
  FASTVRF_INLINE static ValueAndSlope<Vec<T>> wave_of(Vec<T> phase) {
    ValueAndSlope<Vec<T>> wave;
    Unsigned<T> seen = {};
    cosine_vectors<1, true, T>(&phase, 1, &wave.value, &wave.slope, seen);
    if (!any_past_limit<T>(seen)) return wave;
    T phases[W], cos[W], slope[W], bias[W] = {};
    store(phases, phase);
    cosines<Beside::kSlope, T>({phases, 1, W, W}, nullptr, bias, 1, {cos, 1, W, W},
                               {slope, 1, W, W});
    return {load(cos), load(slope)};
  }

  // The same for pairs whose profile has these values. A distant pair's cosine would be slow.
  FASTVRF_INLINE static ValueAndSlope<Vec<T>> wave_under(Vec<T> value, Vec<T> phase) {
    return wave_of(value == 0 ? Vec<T>{} : phase);
  }

  // The same for the difference of phases between wide point i and a vector of others, from j on.
  FASTVRF_INLINE static ValueAndSlope<Vec<T>> wave_between(const Matrix<T>& own, Index i,
                                                           const Matrix<T>& other, Index j) {
    const Vec<T> cos = load(&other(kCos, j)), sin = load(&other(kSin, j));
    return {own(kCos, i) * cos + own(kSin, i) * sin, own(kCos, i) * sin - own(kSin, i) * cos};
  }

  // A wide point's pairs can have canceled only if this is over 1, and their square is under it. In
  // such a pair each point has over a quarter of the norms' sum.
  static T reach_of(T squared_norm) { return squared_norm * T(4 / kMostCancellation); }

  // The weighted lags from point i to a run of others, or their squares, summed over dimensions.
  template <bool Squared, int Run>
  FASTVRF_INLINE static void sum_lags(const Matrix<T>& own, Index i, const T* others,
                                      const T* weights, Vec<T> (&result)[Run]) {
    static_assert(Run <= kLongestRun);
    Vec<T> sums[Run] = {};
    for (Index p = 0; p < own.rows; ++p, others += own.row_stride) {
#pragma GCC unroll 8
      for (int k = 0; k < Run; ++k) {
        const Vec<T> term = (own(p, i) - load(others + k * W)) * weights[p];
        sums[k] += Squared ? term * term : term;
      }
    }
    for (int k = 0; k < Run; ++k) result[k] = sums[k];
  }

  // Replaces the flagged squares of wide points, from column j on, and gives those pairs' phases.
  [[gnu::noinline]] void subtract(Index task, Index i, Index j, Bits<T> flagged, Vec<T>* squares,
                                  Vec<T>* phases) const {
    const Matrix<T> x = r_.x[task], x2 = r_.x2 ? r_.x2[task] : x;
    const T *scales = centered_.scales(task).data, *frequencies = centered_.frequencies(task).data;
    *phases = Vec<T>{};
    for (Index lane = 0; lane < least(W, x2.rows - j); ++lane) {
      if (!flagged[lane]) continue;
      Vec<T> square = {}, phase = {};
      for (Index p = 0; p < x.cols; p += W) {
        const Vec<T> lag = coordinates(x, i, p) - coordinates(x2, j + lane, p);
        const Vec<T> scaled = lag * load(scales + p);
        if (r_.frequencies) phase += lag * load(frequencies + p);
        square += scaled * scaled;
      }
      (*squares)[lane] = sum_lanes<T>(square);
      if (r_.frequencies) (*phases)[lane] = sum_lanes<T>(phase);
    }
    checkpoint(W * x.cols);
  }

  const Radial<T>& r_;
  const Centered<T> centered_;

 private:
  // Two points that are close would lose the digits of their difference of phases. These are of the
  // original points, since centering rounds.
  void note_phases_in_double(Index task) const {
    const Matrix<T> noted = facts(task);
    const T* frequencies = centered_.frequencies(task).data;
    const Index n = r_.x.first.rows;
    for (Index i = 0; i < noted.cols; ++i) {
      const Matrix<T> points = i < n ? r_.x[task] : r_.x2[task];
      const Index row = i < n ? i : i - n;
      double phase = 0;
      for (Index p = 0; p < points.cols; ++p) phase += double(points(row, p)) * frequencies[p];
      noted(kCos, i) = __builtin_cos(phase);
      noted(kSin, i) = __builtin_sin(phase);
    }
  }

  const Index fact_count_;
  const Scratch<T> facts_;
};

template <class T>
Radial<T> some_tasks(Radial<T> r, Index first, Index count) {
  Batch<T>* operands[] = {&r.x,      &r.x2,    &r.scales, &r.frequencies, &r.gram,
                          &r.slopes, &r.turns, &r.values, &r.multiplied};
  for (Batch<T>* batch : operands) {
    *batch = {(*batch)[first], least(count, batch->tasks - first), batch->task_stride};
  }
  return r;
}

// Runs a kernel on all tasks, of which each touches this many numbers. Many tasks go in groups,
// whose copies of the points stay in one thread's cache.
template <class Kernel, class T>
void run_in_groups(const Radial<T>& r, Index numbers, int threads) {
  const Index tasks = r.x.tasks;
  if (tasks < 4 * threads) return Kernel(r)(threads);
  const Index size = most(1, least((128 << 10) / (numbers * sizeof(T)), tasks / (4 * threads)));
  struct Worker {
    const Radial<T>& all;
    const Index size;
    Radial<T> group = some_tasks(all, 0, size);
    const Kernel kernel{group};

    void operator()(Index item) {
      group = some_tasks(all, item * size, size);
      kernel(1);
    }
  };
  parallel_for(ceil_div(tasks, size), threads, [&] { return Worker{r, size}; });
}

}  // namespace
}  // namespace fastvrf
