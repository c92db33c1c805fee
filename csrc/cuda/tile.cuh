// A 32 × 32 tile in shared memory, and its way to and from global memory. One warp moves a tile.
#pragma once

#include "matrix.cuh"

namespace fastvrf {

constexpr int kTile = kWarp;

// Rows are aligned, so the compiler reads them 16 bytes at a time, and padded by as much, so lanes
// that each read their own row use different banks.
template <class T>
struct alignas(16) Tile {
  T rows[kTile][kTile + 16 / sizeof(T)];

  DEVICE T* operator[](int row) { return rows[row]; }
  // In a factored diagonal tile, the padding of row i holds 1 / L[i][i].
  DEVICE T& reciprocal(int row) { return rows[row][kTile]; }
};

extern __shared__ __align__(16) unsigned char shared_memory[];

template <class T>
DEVICE Tile<T>* shared_tiles() {
  return reinterpret_cast<Tile<T>*>(shared_memory);
}

// The entries of a tile that exist in global memory: no other is read or written.
struct Window {
  unsigned rows, columns;  // one bit each
  bool lower = false;      // only on and below the diagonal
};

// The row or column of a tile that this lane moves: whichever makes neighboring lanes touch
// neighboring addresses.
template <class T>
struct Line {
  bool is_row;
  unsigned wanted;
  T* entry;
  int64_t stride;

  DEVICE Line(Matrix<T> matrix, Window window) : is_row(matrix.row_stride < matrix.column_stride) {
    if (is_row) {
      matrix = matrix.transposed();
      window = {window.columns, window.rows, window.lower};
    }
    wanted = window.columns >> lane() & 1 ? window.rows : 0;
    if (window.lower) wanted &= is_row ? first_bits(lane() + 1) : ~first_bits(lane());
    entry = matrix.from(0, lane()).data;
    stride = matrix.row_stride;
  }

  DEVICE bool wants(int k) const { return wanted & 1u << k; }
  DEVICE void advance() { entry += stride; }
};

// Entries outside the window become 0.
template <class T>
DEVICE void load_tile(Tile<T>& tile, Matrix<T> source, Window window) {
  Line<T> line(source, window);
  T values[kTile];  // every load is in flight before the first is used
#pragma unroll
  for (int k = 0; k < kTile; ++k, line.advance()) values[k] = line.wants(k) ? *line.entry : 0;
  if (line.is_row) {
#pragma unroll
    for (int k = 0; k < kTile; ++k) tile[lane()][k] = values[k];
  } else {
#pragma unroll
    for (int k = 0; k < kTile; ++k) tile[k][lane()] = values[k];
  }
  __syncwarp();
}

template <class T>
DEVICE void store_tile(Tile<T>& tile, Matrix<T> target, Window window) {
  Line<T> line(target, window);
#pragma unroll 8
  for (int k = 0; k < kTile; ++k, line.advance()) {
    const T value = line.is_row ? tile[lane()][k] : tile[k][lane()];
    if (line.wants(k)) *line.entry = value;
  }
  __syncwarp();
}

}  // namespace fastvrf
