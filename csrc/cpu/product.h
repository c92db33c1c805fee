// The register-blocked matrix product that every kernel is built on.
#pragma once

#include "memory.h"

namespace fastvrf {
namespace {

// A tile of sums fills three quarters of the registers: 12 of 16, or 24 of AVX-512's 32.
constexpr int kTileRows = 6, kTileVectors = kVectorBytes == 64 ? 4 : 2;
template <class T>
constexpr Index kPanel = kTileVectors * kLanes<T>;

// Each run of this many terms is summed from zero, which keeps both the panel in the first-level
// cache and the rounding error of a long sum at that of a BLAS.
constexpr Index kDepth = 256;

// A right operand, as panels of kPanel columns whose rows are padded to whole vectors.
template <class T>
struct Panels {
  const T* data;
  Index row_stride, panel_stride;

  static Panels of(const Matrix<T>& scratch) {
    return {scratch.data, scratch.row_stride, kPanel<T>};
  }
};

// Storage that makes each panel contiguous.
template <class T>
class Packed {
 public:
  Packed(Index rows, Index cols) : rows_(rows), buffer_(rows * round_up(cols, kPanel<T>)) {}

  // `col` is where in the storage the matrix starts, and a multiple of kPanel.
  void pack(const Matrix<T>& from, Index col = 0) const {
    for (Index j = 0; j < from.cols; j += kPanel<T>) {
      const Index width = least(kPanel<T>, from.cols - j);
      copy_padded(from.block(0, j, from.rows, width), panel(col + j, from.rows, width));
    }
  }
  Matrix<T> panel(Index col, Index rows, Index width) const {
    return {buffer_.data() + col * rows_, rows, width, kPanel<T>, 1};
  }
  Panels<T> panels(Index col = 0) const {
    return {buffer_.data() + col * rows_, kPanel<T>, rows_ * kPanel<T>};
  }

 private:
  Index rows_;
  Buffer<T> buffer_;
};

enum class Into { kSet, kAdd, kSubtract };

constexpr Into set_if(bool first) { return first ? Into::kSet : Into::kAdd; }

template <class V>
FASTVRF_INLINE V combine(Into into, V old, V sum) {
  return into == Into::kAdd ? old + sum : old - sum;
}

template <class T>
[[gnu::noinline]] void finish_edge(const Matrix<T> sums, T* c, Index c_row, Into into) {
  if (kHasMasks && sums.cols > 2) {
    for (Index j = 0; j < sums.cols; j += kLanes<T>) {
      for (Index i = 0; i < sums.rows; ++i) {
        T* out = c + i * c_row + j;
        Vec<T> sum = load(&sums(i, j));
        if (into != Into::kSet) sum = combine(into, load_some(out, sums.cols - j), sum);
        store_some(out, sum, sums.cols - j);
      }
    }
    return;
  }
  for (Index j = 0; j < sums.cols; ++j) {
    for (Index i = 0; i < sums.rows; ++i) {
      T& out = c[i * c_row + j];
      out = into == Into::kSet ? sums(i, j) : combine(into, out, sums(i, j));
    }
  }
}

// Puts a tile of sums into the first `cols` columns of c.
template <class T, int Rows, int Vectors>
FASTVRF_INLINE void finish_tile(const Vec<T> (&sums)[Rows][Vectors], T* c, Index c_row, Index cols,
                                Into into) {
  constexpr int W = kLanes<T>;
  if (cols >= Vectors * W) {
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      T* out = c + i / Vectors * c_row + i % Vectors * W;
      const Vec<T> sum = sums[i / Vectors][i % Vectors];
      store(out, into == Into::kSet ? sum : combine(into, load(out), sum));
    }
    return;
  }
  T spilled[Rows * Vectors * W];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) store(spilled + i * W, sums[i / Vectors][i % Vectors]);
  finish_edge<T>({spilled, Rows, cols, Vectors * W, 1}, c, c_row, into);
}

// Memory that is needed next, fetched `step` bytes a term while a product keeps the multipliers
// busy.
struct Ahead {
  std::uintptr_t address = 0, step = 0;

  // An integer, not a pointer, since the row may lie past the end. Prefetching there is harmless.
  template <class T>
  static Ahead of(const Matrix<T>& matrix, Index row, Index step) {
    const auto start = reinterpret_cast<std::uintptr_t>(matrix.data);
    return {start + row * matrix.row_stride * sizeof(T), std::uintptr_t(step)};
  }
};

template <class T, int Rows, int Vectors>
FASTVRF_INLINE void multiply_tile(const T* a, Index a_row, Index a_col, const T* b, Index b_row,
                                  Index depth, T* c, Index c_row, Index cols, Into into,
                                  Ahead& ahead) {
  constexpr int W = kLanes<T>;
  Vec<T> sums[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Vec<T>{};
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) __builtin_prefetch(c + i * c_row, 1);
#pragma GCC unroll 2
  for (const T* end = b + depth * b_row; b != end; a += a_col, b += b_row) {
    Vec<T> row[Vectors];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) row[j] = load(b + j * W);
    __builtin_prefetch(reinterpret_cast<const void*>(ahead.address += ahead.step), 0, 2);
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const Vec<T> factor = splat(a[i * a_row]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) sums[i][j] += factor * row[j];
    }
  }
  finish_tile<T>(sums, c, c_row, cols, into);
}

// A part of a product that tiles of one shape cover.
template <class T, int Rows, int Vectors>
void multiply_tiles(const Matrix<T>& a, const Panels<T>& b, const Matrix<T>& c, Into into,
                    Ahead& shared) {
  Ahead ahead = shared;
  const T* panel = b.data;
  for (Index j = 0; j < c.cols; j += kPanel<T>, panel += b.panel_stride) {
    for (Index i = 0; i < c.rows; i += Rows) {
      multiply_tile<T, Rows, Vectors>(&a(i, 0), a.row_stride, a.col_stride, panel, b.row_stride,
                                      a.cols, &c(i, j), c.row_stride, c.cols - j, into, ahead);
    }
  }
  shared = ahead;
}

template <class T, int... I>
auto tiles_of_shape(Index rows, Index vectors, std::integer_sequence<int, I...>) {
  static constexpr decltype(&multiply_tiles<T, 1, 1>) kRoutines[] = {
      multiply_tiles<T, I / kTileVectors + 1, I % kTileVectors + 1>...};
  return kRoutines[(rows - 1) * kTileVectors + vectors - 1];
}

// c = a b, or c ± a b. `a` may have any strides; the rows of `c` are contiguous.
template <class T>
void multiply(const Matrix<T> a, const Panels<T> b, const Matrix<T> c, Into into,
              Ahead ahead = {}) {
  constexpr auto kShapes = std::make_integer_sequence<int, kTileRows * kTileVectors>{};
  if (!ahead.step) ahead.address = reinterpret_cast<std::uintptr_t>(&ahead);  // always at hand
  // Tiles of nearly equal height: one of a row or two would wait on its own sums.
  const Index tiles = ceil_div(c.rows, kTileRows), height = tiles == 1 ? c.rows : c.rows / tiles;
  const Index taller = (c.rows - tiles * height) * (height + 1),
              whole = c.cols / kPanel<T> * kPanel<T>;
  for (Index k = 0; k < a.cols; k += kDepth) {
    const Index depth = least(kDepth, a.cols - k);
    // As many panels at once as stay in the first-level cache from one tile shape to the next.
    const Index run = whole > kPanel<T> ? kDepth / depth * kPanel<T> : kPanel<T>;
    for (Index j = 0, cols; j < c.cols; j += cols) {
      cols = j < whole ? least(run, whole - j) : c.cols - j;
      const Index vectors = ceil_div(least(cols, kPanel<T>), kLanes<T>);
      const Panels<T> panels = {b.data + j / kPanel<T> * b.panel_stride + k * b.row_stride,
                                b.row_stride, b.panel_stride};
      const auto cover = [&](Index row, Index rows, Index tile_rows) {
        tiles_of_shape<T>(tile_rows, vectors, kShapes)(a.block(row, k, rows, depth), panels,
                                                       c.block(row, j, rows, cols), into, ahead);
      };
      if (taller) cover(0, taller, height + 1);
      cover(taller, c.rows - taller, height);
    }
    if (into == Into::kSet) into = Into::kAdd;
  }
}

// Whether b is better read where it lies than packed, if it serves only this many rows of a.
template <class T>
bool suits_unpacked(Index rows, const Matrix<T>& b) {
  return rows <= 2 * kTileRows && b.col_stride == 1 && b.row_stride > 0;
}

// `multiply` for such a b. Only the columns past its last whole vector are copied.
template <class T>
void multiply_unpacked(const Matrix<T> a, const Matrix<T> b, const Matrix<T> c, Into into) {
  constexpr int W = kLanes<T>;
  const Index whole = b.cols / W * W;
  if (whole) multiply(a, Panels<T>::of(b), c.block(0, 0, c.rows, whole), into);
  T spare[kDepth * W];
  for (Index k = 0; whole < b.cols && k < a.cols; k += kDepth) {
    const Matrix<T> rest = {spare, least(kDepth, a.cols - k), b.cols - whole, W, 1};
    copy_padded(b.block(k, whole, rest.rows, rest.cols), rest);
    multiply(a.block(0, k, a.rows, rest.rows), Panels<T>::of(rest),
             c.block(0, whole, c.rows, c.cols - whole), into);
    if (into == Into::kSet) into = Into::kAdd;
  }
}

}  // namespace
}  // namespace fastvrf
