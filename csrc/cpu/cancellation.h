// Pairs of wide points that lie close together and far from the center. Their expanded square
// cancels, so they are taken from direct differences of the original points.
#pragma once

#include "memory.h"

namespace fastvrf {
namespace {

// As in fastvrf/covariances/geometry.py, which gives the reasons.
constexpr double kMostCancellation = 16, kVanishingSquare = 256, kExpansionError = 0x1p-14;

template <class T>
FASTVRF_INLINE Bits<T> has_canceled(Vec<T> square, Vec<T> norms) {
  const Vec<T> at_least_one = square < 1 ? splat<T>(1) : square;
  return (norms > T(kMostCancellation) * at_least_one) &
         (square < T(kVanishingSquare) + T(kExpansionError) * norms);
}

template <class T>
FASTVRF_INLINE bool any_lane(Bits<T> flags) {
  return sum_lanes<T>(flags ? splat<T>(1) : Vec<T>{}) != 0;
}

// One vector of a point's coordinates from p on, with zeros past the last.
template <class T>
FASTVRF_INLINE Vec<T> coordinates(const Matrix<T>& points, Index i, Index p) {
  if (points.col_stride == 1) return load_some(&points(i, p), points.cols - p);
  Vec<T> v = {};
  for (Index lane = 0; lane < least(kLanes<T>, points.cols - p); ++lane) {
    v[lane] = points(i, p + lane);
  }
  return v;
}

}  // namespace
}  // namespace fastvrf
