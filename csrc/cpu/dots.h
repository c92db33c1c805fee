// a bᵀ as dot products of rows, read where they lie.
//
// `multiply` needs one operand transposed and padded to whole vectors. Where either has few rows,
// that costs more than summing across the lanes does here.
#pragma once

#include "product.h"

namespace fastvrf {
namespace {

constexpr int kDotRows = 3, kDotCols = 4;  // 12 sums and 4 operands fill 16 registers

// Whether `dots` is the faster for rows of this length, if one operand has this few of them.
template <class T>
constexpr bool suits_dots(Index rows, Index depth) {
  return most(rows, 4) * kLanes<T> <= least(depth, kDepth);
}

// Adds the lanes that lie Step apart: a's where that bit of the lane is clear, and else b's.
template <class T, int Step>
FASTVRF_INLINE Vec<T> fold(Vec<T> a, Vec<T> b) {
  return shuffle<T, [](int i) { return i & Step ? kLanes<T> + i : i; }>(a, b) +
         shuffle<T, [](int i) { return (i & Step ? kLanes<T> + i : i) ^ Step; }>(a, b);
}

// totals[j] = the sum of the lanes of v[j], for four vectors.
template <class T>
FASTVRF_INLINE void sum_four(const Vec<T>* v, T* totals) {
  constexpr int W = kLanes<T>;
  if constexpr (W < 4) {
    for (int j = 0; j < 4; ++j) totals[j] = sum_lanes<T>(v[j]);
  } else {
    Vec<T> sums = fold<T, 2>(fold<T, 1>(v[0], v[1]), fold<T, 1>(v[2], v[3]));
    if constexpr (W > 4) sums = fold<T, 4>(sums, sums);
    if constexpr (W > 8) sums = fold<T, 8>(sums, sums);
    for (int j = 0; j < 4; ++j) totals[j] = sums[j];
  }
}

template <class T, int Rows, int Cols>
void dot_tile(const T* a, Index a_row, const T* b, Index b_row, Index depth, T* c, Index c_row,
              Into into, Index ahead) {
  Vec<T> sums[Rows][kDotCols];
#pragma GCC unroll 12
  for (int i = 0; i < Rows * kDotCols; ++i) sums[i / kDotCols][i % kDotCols] = Vec<T>{};
  const auto step = [&](Index k, auto read) __attribute__((always_inline)) {
    Vec<T> rows[Rows];
#pragma GCC unroll 3
    for (int i = 0; i < Rows; ++i) rows[i] = read(a + i * a_row + k);
#pragma GCC unroll 4
    for (int j = 0; j < Cols; ++j) {
      Vec<T> col = read(b + j * b_row + k);
#if defined(FASTVRF_X86_VECTORS)
      asm("" : "+v"(col));  // else it is loaded again for each row
#endif
#pragma GCC unroll 3
      for (int i = 0; i < Rows; ++i) sums[i][j] += rows[i] * col;
    }
  };
  Index k = 0;
  for (; k + kLanes<T> <= depth; k += kLanes<T>) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(b + k) + ahead));
    step(k, [](const T* from) { return load(from); });
  }
  if (k < depth) step(k, [&](const T* from) { return load_some(from, depth - k); });
#pragma GCC unroll 3
  for (int i = 0; i < Rows; ++i) {
    T totals[kDotCols], *out = c + i * c_row;
    sum_four<T>(sums[i], totals);
    for (int j = 0; j < Cols; ++j) out[j] = into == Into::kSet ? totals[j] : out[j] + totals[j];
  }
}

template <class T, int... I>
auto dot_tile_of(Index rows, Index cols, std::integer_sequence<int, I...>) {
  static constexpr decltype(&dot_tile<T, 1, 1>) kRoutines[] = {
      dot_tile<T, I / kDotCols + 1, I % kDotCols + 1>...};
  return kRoutines[(rows - 1) * kDotCols + cols - 1];
}

// c = a bᵀ, or c + a bᵀ; with `lower`, no tile that lies above the diagonal. All rows are
// contiguous. The operand with more rows is read once.
template <class T>
void dots(const Matrix<T> a, const Matrix<T> b, const Matrix<T> c, Into into, bool lower = false) {
  constexpr auto kShapes = std::make_integer_sequence<int, kDotRows * kDotCols>{};
  constexpr Index kRun = kDepth * kLanes<T>;
  for (Index k = 0; k < a.cols; k += kRun, into = Into::kAdd) {
    const auto tile = [&](Index i, Index j, Index next) {
      dot_tile_of<T>(least(kDotRows, a.rows - i), least(kDotCols, b.rows - j), kShapes)(
          &a(i, k), a.row_stride, &b(j, k), b.row_stride, least(kRun, a.cols - k), &c(i, j),
          c.row_stride, into, next * b.row_stride * sizeof(T));
    };
    if (a.rows >= b.rows) {
      for (Index i = 0; i < a.rows; i += kDotRows) {
        const Index cols = lower ? least(i + kDotRows, b.rows) : b.rows;
        for (Index j = 0; j < cols; j += kDotCols) tile(i, j, 0);
      }
      continue;
    }
    for (Index j = 0; j < b.rows; j += kDotCols) {  // each tile fetches one of b's next rows
      for (Index i = 0; i < a.rows; i += kDotRows) tile(i, j, kDotCols + i / kDotRows % kDotCols);
    }
  }
}

}  // namespace
}  // namespace fastvrf
