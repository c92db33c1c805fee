// Rows of floats as 16-bit integers, with a step for each run of kDepth numbers.
#pragma once

#include "integers.h"
#include "product.h"

namespace fastvrf {
namespace {

// In steps. With room for the rounding, a product of two runs is under 2³¹, and a sum of two
// integers under 2¹⁵.
constexpr float kLargestNorm = 46300, kLargestInteger = 16380;

// A view of rounded rows: number ≈ integer · step.
struct Rounded {
  Matrix<Word> words;    // [rows, depth / 2], padded with zeros to an even count
  Matrix<float> steps;   // [runs, rows]; not finite if the run is not
  Matrix<Word> offsets;  // [runs, rows]: see rounded_product.h

  Rounded rows(Index first, Index count) const {
    return {words.block(first, 0, count, words.cols), steps.block(0, first, steps.rows, count),
            offsets.block(0, first, steps.rows, count)};
  }
};

// The storage of such a view.
class RoundedRows {
 public:
  RoundedRows(Index rows, Index depth)
      : words_(rows, ceil_div(depth, 2)),
        steps_(ceil_div(depth, kDepth), rows + kLanes<float>),
        offsets_(ceil_div(depth, kDepth), rows + kLanes<float>) {}

  Rounded view(Index rows, Index depth) const {
    const Index runs = ceil_div(depth, kDepth);
    return {words_.view(rows, 2 * ceil_div(depth, 4)), steps_.view(runs, rows),
            offsets_.view(runs, rows)};
  }

 private:
  Scratch<Word> words_;
  Scratch<float> steps_;
  Scratch<Word> offsets_;
};

// What is added before rounding, in steps: an even spread within ±1/2. Without it equal numbers,
// such as pixels, would all round the same way, and their errors would add up.
struct Dither {
  float values[kDepth];

  constexpr Dither() : values() {
    for (int k = 0; k < kDepth; ++k)
      values[k] = 0.98f * ((k * 159 % kDepth + 0.5f) / kDepth - 0.5f);
  }
};
constexpr Dither kDither;

template <class V>
V larger(V a, V b) {
  return a > b ? a : b;  // b, if either is NaN
}

// A run here is a matrix of at most kLanes rows by kDepth numbers, in whole vectors. This calls
// add(total, vector) along each row, and returns the totals in `totals`, which has kLanes places.
template <class Total, class Add>
FASTVRF_INLINE void total_each_row(const Matrix<float> run, Total* totals, Add add) {
  constexpr int kRows = 4;  // independent totals; past the end, the last row is done again
  for (int first = 0; first < kLanes<float>; first += kRows) {
    const float* rows[kRows];
    for (int i = 0; i < kRows; ++i) rows[i] = &run(least(first + i, run.rows - 1), 0);
    Total some[kRows] = {};
    for (Index k = 0; k < run.cols && first < run.rows; k += kLanes<float>) {
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) add(some[i], load(rows[i] + k));
    }
    for (int i = 0; i < kRows; ++i) totals[first + i] = some[i];
  }
}

// The finest step that each row of a run allows.
inline Vec<float> finest_steps(const Matrix<float> run) {
  constexpr int W = kLanes<float>;
  struct Size {
    Vec<float> squares;
    Vec<int> peak;  // as bits, among which NaN is the largest
  } sizes[W];
  total_each_row(run, sizes, [](Size& size, Vec<float> values) {
    size.squares += values * values;
    size.peak = larger(size.peak, Vec<int>(values) & 0x7fffffff);
  });
  Vec<float> squares[W];
  Vec<int> peaks[W];
  for (int i = 0; i < W; ++i) squares[i] = sizes[i].squares, peaks[i] = sizes[i].peak;
  const auto peak = Vec<float>(join_each<int>(peaks, larger<Vec<int>>));
  Vec<float> norm = join_each<float>(squares, sum_of<Vec<float>>);
  for (int i = 0; i < W; ++i) norm[i] = square_root(norm[i]);

  const Vec<int> squares_are_in_range = (peak > 1e-15f) & (peak < 1e15f);
  const Vec<float> for_any_norm = peak * (square_root(float(run.cols)) / kLargestNorm);
  const Vec<float> for_norm = squares_are_in_range ? norm * (1 / kLargestNorm) : for_any_norm;
  return larger(splat(0x1p-126f), larger(for_norm, peak * (1 / kLargestInteger)));
}

// The grid's own step for each row of a run, or NaN for one that is not finite.
inline Vec<float> grid_steps(const Matrix<float> run, float grid) {
  Vec<float> sums[kLanes<float>];
  total_each_row(run, sums, [](Vec<float>& sum, Vec<float> values) { sum += values; });
  return grid + 0 * join_each<float>(sums, sum_of<Vec<float>>);
}

// Rounds the rows of a run into `words`, and returns their offsets.
inline Words round_run(const Matrix<float> run, Vec<float> steps, const Matrix<Word> words) {
  constexpr int W = kLanes<float>;
  const Vec<float> inverses = 1 / steps;
  Words offsets[W];
  for (Index i = 0; i < W; ++i) offsets[i] = Words{};
  for (Index i = 0; i < run.rows; ++i) {
    const float *from = &run(i, 0), inverse = inverses[i];
    Word* to = &words(i, 0);
    Words offset = {};
    const auto in_steps = [&](Index k) {
      return load(from + k) * inverse + load(kDither.values + k);
    };
    const auto put = [&](Index k, Words rounded) {
      store(to + k / 2, rounded);
      offset += dot_halves(rounded, Words(Vec<std::uint64_t>(rounded) >> 32));
    };
    Index k = 0;
    for (; k + 2 * W <= run.cols; k += 2 * W) put(k, nearest_halves(in_steps(k), in_steps(k + W)));
    if (k < run.cols) put(k, nearest_halves(in_steps(k), Vec<float>{}));
    if (!kFusesSums) offsets[i] = offset;
  }
  return kFusesSums ? Words{} : join_each<Word>(offsets, sum_of<Words>);
}

// `from` may have any strides. If its numbers are multiples of a `grid`, they are kept exactly.
inline void round_rows(const Matrix<float> from, const Rounded to, float grid = 0) {
  constexpr int W = kLanes<float>;
  alignas(kCacheLine) float spare[W * kDepth];
  for (Index row = 0; row < from.rows; row += W) {
    for (Index k = 0; k < from.cols; k += kDepth) {
      Matrix<float> run =
          from.block(row, k, least(W, from.rows - row), least(kDepth, from.cols - k));
      if (run.cols % W || run.col_stride != 1) {
        const Index cols = round_up(run.cols, W);
        copy_padded(run, {spare, run.rows, cols, cols, 1});
        run = {spare, run.rows, cols, cols, 1};
      }
      const Vec<float> steps = grid != 0 ? grid_steps(run, grid) : finest_steps(run);
      const Words offsets = round_run(run, steps, to.words.block(row, k / 2, 0, 0));
      store(&to.steps(k / kDepth, row), steps);  // the storage has room for the other lanes
      store(&to.offsets(k / kDepth, row), offsets);
    }
  }
}

}  // namespace
}  // namespace fastvrf
