// Cholesky factorization of one tile, and substitution with it. A lane keeps a row in registers.
//
// A factored tile holds L below its diagonal and Lᵀ above, so that a step in either direction
// reads one row of it, the same for all lanes. Beyond `size` a tile is the identity.
#pragma once

#include "tile.cuh"

namespace fastvrf {

// Steps are skipped eight at a time: a branch in each would keep their loads from overlapping.
DEVICE bool is_padding(int step, int size) { return step / 8 * 8 >= size; }

template <class T>
struct Root {
  T value, reciprocal;
};

// Both to within an ulp, by a Newton step each; NaN unless x is positive and finite. This is the
// longest link in the chain from one pivot to the next, and sqrt and division would each branch.
template <class T>
DEVICE Root<T> square_root(T x) {
  const T estimate = rsqrt(x), rough = x * estimate;
  const T root = fma(fma(-rough, rough, x), estimate / 2, rough);
  return {root, fma(fma(-root, estimate, T(1)), estimate, estimate)};
}

// A pivot that is not positive and finite leaves NaN on the diagonal, and spoils only later
// columns. So nothing is tested here: see first_bad_pivot.
template <class T>
DEVICE void factor_tile(Tile<T>& tile, int size) {
  T row[kTile];
#pragma unroll
  for (int j = 0; j < kTile; ++j) row[j] = tile[lane()][j];
  __syncwarp();
#pragma unroll
  for (int k = 0; k < kTile; ++k) {
    if (is_padding(k, size)) break;
    const auto [root, reciprocal] = square_root(__shfl_sync(kAllLanes, row[k], k));
    const T entry = lane() == k ? root : row[k] * reciprocal;
    if (lane() >= k) tile[k][lane()] = tile[lane()][k] = entry;
    __syncwarp();
#pragma unroll
    for (int j = k + 1; j < kTile; ++j) row[j] -= entry * tile[k][j];
  }
  tile.reciprocal(lane()) = 1 / tile[lane()][lane()];
}

// Turns a tile that holds only L into a factored tile.
template <class T>
DEVICE void mirror_tile(Tile<T>& tile, int size) {
  for (int k = 0; k < lane(); ++k) tile[k][lane()] = tile[lane()][k];
  tile.reciprocal(lane()) = lane() < size ? 1 / tile[lane()][lane()] : 1;
}

enum Direction { kForward = 1, kBackward = 2, kBoth = kForward | kBackward };

// Replaces each row x of `vectors` with L⁻¹ x going forward, or with L⁻ᵀ x going backward.
template <Direction direction, class T>
DEVICE void substitute_tile(Tile<T>& vectors, Tile<T>& factor, int size) {
  T x[kTile];
#pragma unroll
  for (int j = 0; j < kTile; ++j) x[j] = vectors[lane()][j];
#pragma unroll
  for (int step = 0; step < kTile; ++step) {
    const int k = direction == kForward ? step : kTile - 1 - step;
    if (is_padding(k, size)) continue;
    x[k] *= factor.reciprocal(k);
#pragma unroll
    for (int later = step + 1; later < kTile; ++later) {
      const int j = direction == kForward ? later : kTile - 1 - later;
      x[j] -= x[k] * factor[k][j];
    }
  }
#pragma unroll
  for (int j = 0; j < kTile; ++j) vectors[lane()][j] = x[j];
}

}  // namespace fastvrf
