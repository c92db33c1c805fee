// The gram of a covariance that depends on distance: its formula on direct differences or, for wide
// points, on one matrix product.
#pragma once

#include "cancellation.h"
#include "inner.h"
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
  // As `centered` in fastvrf/covariances/geometry.py.
  void center(const Matrix<T> all) const {
    const T* samples[9];
    for (Index k = 0; k < 9; ++k) {
      const Index row = (2 * k + 1) * most(n_, 3) / 18;
      samples[k] = &all(row < most(n_, 2) ? least(row, n_ - 1) : r_.x2 ? n_ : 0, 0);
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

template <class T>
class RadialGram {
  static constexpr int W = kLanes<T>;
  static constexpr Index kRows = 32;  // of the gram, in one item of work
  static constexpr int kRun = 4;      // vectors whose sums over the dimensions advance side by side
  enum { kSquare, kCos, kSin, kWideFacts };

 public:
  explicit RadialGram(const Radial<T>& r)
      : r_(r),
        centered_(r),
        fact_count_(centered_.narrow() ? r.x.first.cols : Index(kWideFacts)),
        facts_(r.x.tasks * fact_count_, centered_.points(0).rows + kRun * W) {}

  void operator()(int threads) const {
    const Index tasks = r_.x.tasks, n = r_.gram.first.rows, blocks = ceil_div(n, kRows);
    parallel_for(tasks, threads, [this] { return [this](Index task) { measure(task); }; });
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
    fill(noted.block(0, points.rows, fact_count_, kRun * W), T(0));
    if (centered_.narrow()) return copy(points.transposed(), noted);
    bool large_phases = false;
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
      large_phases |= sum_lanes<T>(phase * phase) > kLargePhase * kLargePhase;
    }
    if (large_phases && sizeof(T) < sizeof(double)) note_phases_in_double(task);
  }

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

  // The cosine of each phase, and its derivative.
  FASTVRF_INLINE static ValueAndSlope<T> wave_of(Vec<T> phase) {
    ValueAndSlope<T> wave;
    Unsigned<T> seen = {};
    cosine_vectors<1, true, T>(&phase, 1, &wave.value, &wave.slope, seen);
    if (!any_past_limit<T>(seen)) return wave;
    T phases[W], cos[W], slope[W], bias[W] = {};
    store(phases, phase);
    cosines<Beside::kSlope, T>({phases, 1, W, W}, nullptr, bias, 1, {cos, 1, W, W},
                               {slope, 1, W, W});
    return {load(cos), load(slope)};
  }

  // The weighted lags from point i to a run of others, or their squares, summed over dimensions.
  template <bool Squared>
  FASTVRF_INLINE static void sum_lags(const Matrix<T>& own, Index i, const T* others,
                                      const T* weights, Vec<T>* result) {
    Vec<T> sums[kRun] = {};
    for (Index p = 0; p < own.rows; ++p, others += own.row_stride) {
#pragma GCC unroll 4
      for (int k = 0; k < kRun; ++k) {
        const Vec<T> term = (own(p, i) - load(others + k * W)) * weights[p];
        sums[k] += Squared ? term * term : term;
      }
    }
    for (int k = 0; k < kRun; ++k) result[k] = sums[k];
  }

  // Whether a row of inner products may hold a pair that has canceled. In such a pair each point
  // has over a quarter of the norms' sum, which makes a quick filter.
  FASTVRF_INLINE bool needs_checking(Index task, Index i) const {
    const Matrix<T> own = facts(task), gram = r_.gram[task];
    const T norm = own(kSquare, i), reach = norm * T(4 / kMostCancellation);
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
        if (k == 0) sum_lags<true>(own, i, &other(0, j), scales, squares);
        if (k == 0 && waves) sum_lags<false>(own, i, &other(0, j), frequencies, phases);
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
      auto [value, slope] = Profile::template at<T>(square);
      if (waves) {
        ValueAndSlope<T> wave;
        if constexpr (Narrow) {
          wave = wave_of(value == 0 ? Vec<T>{} : phases[k]);  // a distant pair's cosine is slow
        } else {                                              // of a difference of phases
          const Vec<T> cos = load(&other(kCos, j)), sin = load(&other(kSin, j));
          wave = {own(kCos, i) * cos + own(kSin, i) * sin, own(kCos, i) * sin - own(kSin, i) * cos};
          if (subtracted) [[unlikely]] {
            const ValueAndSlope<T> direct = wave_of(phases[0]);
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

  const Radial<T>& r_;
  const Centered<T> centered_;
  const Index fact_count_;
  const Scratch<T> facts_;
};

template <class T>
Radial<T> some_tasks(Radial<T> r, Index first, Index count) {
  Batch<T>* operands[] = {&r.x, &r.x2, &r.scales, &r.frequencies, &r.gram, &r.slopes, &r.turns};
  for (Batch<T>* batch : operands) {
    *batch = {(*batch)[first], least(count, batch->tasks - first), batch->task_stride};
  }
  return r;
}

// Many tasks go in groups, whose copies of the points stay in one thread's cache.
template <class T>
void radial_gram(const Radial<T>& r, int threads) {
  const Index tasks = r.x.tasks, n = r.gram.first.rows, m = r.gram.first.cols, d = r.x.first.cols;
  threads = threads_for(double(tasks) * (n + 4) * (m + 4) * (d + 32), threads);
  if (tasks < 4 * threads) return RadialGram<T>(r)(threads);
  const Index bytes = ((n + m) * (d + 16) + n * m) * sizeof(T);
  const Index size = most(1, least((128 << 10) / bytes, tasks / (4 * threads)));
  struct Worker {
    const Radial<T>& all;
    const Index size;
    Radial<T> group = some_tasks(all, 0, size);
    const RadialGram<T> gram{group};

    void operator()(Index item) {
      group = some_tasks(all, item * size, size);
      gram(1);
    }
  };
  parallel_for(ceil_div(tasks, size), threads, [&] { return Worker{r, size}; });
}

}  // namespace
}  // namespace fastvrf
