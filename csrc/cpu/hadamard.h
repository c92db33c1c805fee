// Structured draws: a block of phases is diag(lengths) H S₃ H S₂ H S₁ times a padded point.
//
// A point lies along its vectors, as in every other tile, so nothing is transposed: the first
// stages of H exchange lanes, and the rest add whole vectors.
#pragma once

#include "memory.h"

namespace fastvrf {
namespace {

template <class T, int Step, int... I>
FASTVRF_INLINE Vec<T> lane_signs(std::integer_sequence<int, I...>) {
  return Vec<T>{T(I & Step ? -1 : 1)...};
}

// Count vectors in step, since each alone is one long chain of dependent operations.
template <int Count, class T, int Step = 1>
FASTVRF_INLINE void across_lanes(Vec<T>* v) {
  if constexpr (Step < kLanes<T>) {
    const Vec<T> signs = lane_signs<T, Step>(std::make_integer_sequence<int, kLanes<T>>{});
#pragma GCC unroll 8
    for (int k = 0; k < Count; ++k) {
      v[k] = v[k] * signs + shuffle<T, [](int i) { return i ^ Step; }>(v[k], v[k]);
    }
    across_lanes<Count, T, 2 * Step>(v);
  }
}

template <int Count, class T>
FASTVRF_INLINE void across_vectors(Vec<T>* v, T* to, Index span) {
#pragma GCC unroll 3
  for (int step = 1; step < Count; step *= 2) {
#pragma GCC unroll 8
    for (int k = 0; k < Count; ++k) {
      if (k & step) continue;
      const Vec<T> a = v[k], b = v[k + step];
      v[k] = a + b, v[k + step] = a - b;
    }
  }
#pragma GCC unroll 8
  for (int k = 0; k < Count; ++k) store(to + k * span, v[k]);
}

template <int Count, class T>
FASTVRF_INLINE void stages(T* row, Index size, Index span) {
  for (T* group = row; group < row + size; group += Count * span) {
    for (T* first = group; first < group + span; first += kLanes<T>) {
      Vec<T> v[Count];
#pragma GCC unroll 8
      for (int k = 0; k < Count; ++k) v[k] = load(first + k * span);
      across_vectors<Count>(v, first, span);
    }
  }
}

// row = √size · H (diagonal ⊙ from), where `from` may be the row. A pass takes up to three stages
// between vectors.
template <class T>
FASTVRF_INLINE void hadamard(const T* diagonal, const T* from, T* row, Index size) {
  constexpr int W = kLanes<T>, kCount = least(8, kSmallestBlock / W);
  for (Index i = 0; i < size; i += kCount * W) {
    Vec<T> v[kCount];
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) v[k] = load(diagonal + i + k * W) * load(from + i + k * W);
    across_lanes<kCount, T>(v);
    across_vectors<kCount>(v, row + i, W);
  }
  Index span = kCount * W;
  for (; 8 * span <= size; span *= 8) stages<8>(row, size, span);
  if (4 * span == size) stages<4>(row, size, span);
  if (2 * span == size) stages<2>(row, size, span);
}

// The draws of one tile, and its products with them. A size of 0 stands for dense draws.
template <class T>
class HadamardTile {
 public:
  HadamardTile(Index size, Index tile)
      : size_(size), diagonals_(kRounds + 1, size ? round_up(tile, size) : 0), row_(size) {}

  void pack(const Matrix<T>& signs, const Matrix<T>& lengths, Index col, Index cols) const {
    const Index padded = round_up(cols, size_);
    copy(signs.block(0, col, kRounds, padded), diagonals_.view(kRounds, padded));
    const T norm = 1 / (size_ * __builtin_sqrt(size_));
    T* last = diagonal(kRounds, 0);
    for (Index j = 0; j < cols; ++j) last[j] = lengths(0, col + j) * norm;
    for (Index j = cols; j < padded; ++j) last[j] = 0;
  }

  // phases = points drawsᵀ, where the phases are scratch.
  void multiply(const Matrix<T> points, const Matrix<T> phases) const {
    for (Index i = 0; i < points.rows; ++i) {
      for (Index col = 0; col < phases.cols; col += size_) {
        const T *row = rounds(points.block(i, 0, 1, points.cols), col, 0, 1),
                *lengths = diagonal(kRounds, col);
        T* to = &phases(i, col);
        const Index cols = least(size_, phases.cols - col);
        for (Index j = 0; j < cols; j += kLanes<T>)
          store(to + j, load(row + j) * load(lengths + j));
      }
    }
  }

  // out = grad draws, or out + grad draws: the same steps in reverse.
  void pull_back(const Matrix<T> grad, const Matrix<T> out, bool add) const {
    for (Index i = 0; i < grad.rows; ++i) {
      T* to = &out(i, 0);
      for (Index col = 0; col < grad.cols; col += size_) {
        const T *row =
                    rounds(grad.block(i, col, 1, least(size_, grad.cols - col)), col, kRounds, -1),
                *signs = diagonal(0, col);
        const bool begun = add || col > 0;
        for (Index j = 0; j < out.cols; j += kLanes<T>) {
          const Vec<T> before = begun ? load_some(to + j, out.cols - j) : Vec<T>{};
          store_some(to + j, before + load(row + j) * load(signs + j), out.cols - j);
        }
      }
    }
  }

 private:
  T* diagonal(Index which, Index col) const { return &diagonals_.view(0, 0)(which, col); }

  // One padded row through a diagonal and H, three times.
  const T* rounds(const Matrix<T> values, Index col, Index first, Index step) const {
    T* row = row_.data();
    const T* from = values.data;
    if (values.cols < size_ || values.col_stride != 1) {
      for (Index j = values.cols / kLanes<T> * kLanes<T>; j < size_; j += kLanes<T>) {
        store(row + j, Vec<T>{});
      }
      copy(values, {row, 1, values.cols, size_, 1});
      from = row;
    }
    for (Index round = 0; round < kRounds; ++round, from = row) {
      hadamard(diagonal(first + round * step, col), from, row, size_);
    }
    return row;
  }

  const Index size_;
  Scratch<T> diagonals_;  // S₁, S₂, S₃, and the lengths with the factor that makes H orthonormal
  Buffer<T> row_;
};

}  // namespace
}  // namespace fastvrf
