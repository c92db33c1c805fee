// A tile's phases from integer products, but for points whose rounding would move them too far.
//
// Those points take float products. Each point is judged and rounded by itself, so it changes no
// bit of another's phases.
#pragma once

#include "gaussian.h"
#include "rounded_product.h"

namespace fastvrf {
namespace {

// A block of points, and what makes its draws Gaussian bases.
struct PointBlock {
  Matrix<float> x;
  const float *mean, *std;  // padded; or null
  Index slot;               // where its first point is kept
  bool is_new;              // else an earlier tile has rounded it
};

class FastPhases {
 public:
  // It keeps `slots` rounded points from one tile to the next.
  FastPhases(Index slots, Index block, Index d, Index tile)
      : points_(slots, d),
        shifts_(slots),
        draws_(d, tile),
        float_draws_(d, tile),
        scaled_(block, d),
        far_points_(block, d),
        far_phases_(block, tile),
        far_rows_(block),
        far_shifts_(block) {}

  void pack(const Matrix<float> draws) {
    source_ = draws;
    has_float_draws_ = false;
    draws_.pack(draws);
    coarsest_ = 0;
    for (Index run = 0; run < ceil_div(draws.cols, kDepth); ++run) {
      for (Index j = 0; j < draws.rows; ++j) {
        const float step = draws_.steps()(run, j);
        if (step > coarsest_ || step != step) coarsest_ = step;
      }
    }
  }

  // phases = (x ⊙ std) drawsᵀ, which is scratch, and shifts = x · mean.
  void find(const PointBlock& block, const Matrix<float> phases, float* shifts, Ahead ahead) {
    const Index rows = block.x.rows;
    const Rounded points = points_.view(0, block.x.cols).rows(block.slot, rows);
    float* kept_shifts = shifts_.data() + block.slot;
    if (block.is_new) round_rows(scaled(block.x, block, kept_shifts), points);
    for (Index i = 0; block.mean && i < rows; ++i) shifts[i] = kept_shifts[i];

    Index far = 0;
    for (Index i = 0; i < rows; ++i) {
      if (!is_precise(points, i)) far_rows_.data()[far++] = i;
    }
    const Matrix<float> padded = phases.block(0, 0, rows, round_up(phases.cols, kLanes<float>));
    if (far == rows) return in_floats(block.x, block, padded, ahead);
    multiply(points, draws_, padded, Into::kSet, ahead);
    if (far) mend_far_rows(far, block, padded);
  }

 private:
  // Rounding with dither errs by 1/√6 of a step in each number of both operands, and a run is at
  // most kLargestNorm steps long.
  static constexpr float kErrorOfUnitSteps = 0.577f * kLargestNorm;
  static constexpr float kAllowedError = 0x1p-10f;  // of a phase, in root mean square

  bool is_precise(const Rounded& points, Index row) const {
    float squares = 0;
    for (Index run = 0; run < points.steps.rows; ++run) {
      const float share = points.steps(run, row) * coarsest_ * (kErrorOfUnitSteps / kAllowedError);
      squares += share * share;
    }
    return squares <= 1;  // and not NaN
  }

  Matrix<float> scaled(const Matrix<float> x, const PointBlock& block, float* shifts) const {
    if (!block.mean) return x;
    scale_points(x, block.mean, block.std, scaled_.view(x.rows, x.cols), shifts);
    return scaled_.view(x.rows, x.cols);
  }

  void in_floats(const Matrix<float> x, const PointBlock& block, const Matrix<float> phases,
                 Ahead ahead = {}) {
    if (!has_float_draws_) float_draws_.pack(source_.transposed());
    has_float_draws_ = true;
    multiply(scaled(x, block, far_shifts_.data()), float_draws_.panels(), phases, Into::kSet,
             ahead);
  }

  void mend_far_rows(Index count, const PointBlock& block, const Matrix<float> phases) {
    const auto row_of = [](const Matrix<float>& m, Index i) { return m.block(i, 0, 1, m.cols); };
    const Matrix<float> x = far_points_.view(count, block.x.cols);
    const Matrix<float> found = far_phases_.view(count, phases.cols);
    for (Index i = 0; i < count; ++i) copy(row_of(block.x, far_rows_.data()[i]), row_of(x, i));
    in_floats(x, block, found);
    for (Index i = 0; i < count; ++i) copy(row_of(found, i), row_of(phases, far_rows_.data()[i]));
  }

  RoundedRows points_;
  Buffer<float> shifts_;
  Matrix<float> source_;  // this tile's draws
  RoundedPanels draws_;
  float coarsest_ = 0;  // of their steps
  Packed<float> float_draws_;
  bool has_float_draws_ = false;
  Scratch<float> scaled_, far_points_, far_phases_;
  Buffer<Index> far_rows_;
  Buffer<float> far_shifts_;
};

}  // namespace
}  // namespace fastvrf
