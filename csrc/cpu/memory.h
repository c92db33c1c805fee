// Scratch matrices, and copies between layouts.
#pragma once

#include <new>

#include "simd.h"

namespace fastvrf {
namespace {

constexpr Index kCacheLine = 64;

template <class T>
class Buffer {
 public:
  explicit Buffer(Index size)
      : bytes_(size * sizeof(T)),
        data_(size ? static_cast<T*>(operator new(bytes_, kAlignment)) : nullptr) {
    count_bytes(bytes_);
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() {
    operator delete(data_, kAlignment);
    count_bytes(-bytes_);
  }
  T* data() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  Index bytes_;
  T* data_;
};

// Rows are padded to an odd number of cache lines, so that a column spreads over the cache's sets.
template <class T>
class Scratch {
 public:
  Scratch(Index rows, Index cols)
      : stride_((ceil_div(cols * sizeof(T), kCacheLine) | 1) * kCacheLine / sizeof(T)),
        buffer_(cols ? rows * stride_ : 0) {}
  Matrix<T> view(Index rows, Index cols) const { return {buffer_.data(), rows, cols, stride_, 1}; }

 private:
  Index stride_;
  Buffer<T> buffer_;
};

template <class T>
void fill(const Matrix<T> to, T value) {
  for (Index i = 0; i < to.rows; ++i) {
    for (Index j = 0; j < to.cols; ++j) to.data[i * to.row_stride + j] = value;
  }
}

// `from` may have any strides; the rows of `to` are contiguous.
template <class T>
void copy(const Matrix<T> from, const Matrix<T> to) {
  constexpr int W = kLanes<T>;
  Index rows = 0, cols = from.cols / W * W;  // the corner that vectors can move
  if (from.col_stride == 1) {
    rows = from.rows;
    for (Index i = 0; i < rows; ++i) {
      const T* source = &from(i, 0);
      T* target = &to(i, 0);
      for (Index j = 0; j < cols; j += W) store(target + j, load(source + j));
    }
  } else if (from.row_stride == 1) {
    rows = from.rows / W * W;
    for (Index j = 0; j < cols; j += W) {
      for (Index i = 0; i < rows; i += W) {
        Vec<T> square[W];
#pragma GCC unroll 16
        for (int k = 0; k < W; ++k) square[k] = load(from.data + (j + k) * from.col_stride + i);
        transpose<T>(square);
#pragma GCC unroll 16
        for (int k = 0; k < W; ++k) store(to.data + (i + k) * to.row_stride + j, square[k]);
      }
    }
  }
  if (kHasMasks && from.col_stride == 1 && from.cols - cols > 2) {
    const Index rest = from.cols - cols;
    for (Index i = 0; i < rows; ++i)
      store_some(&to(i, cols), load_some(&from(i, cols), rest), rest);
    return;
  }
  for (Index j = cols; j < from.cols; ++j) {
    for (Index i = 0; i < rows; ++i) to.data[i * to.row_stride + j] = from(i, j);
  }
  for (Index i = rows; i < from.rows; ++i) {
    for (Index j = 0; j < from.cols; ++j) to.data[i * to.row_stride + j] = from(i, j);
  }
}

// The same into scratch, whose rows are then filled with zeros to a whole number of vectors.
template <class T>
void copy_padded(const Matrix<T> from, const Matrix<T> to) {
  const Index whole = from.cols / kLanes<T> * kLanes<T>, rest = from.cols - whole;
  const bool by_masks = kHasMasks && from.col_stride == 1;
  for (Index i = 0; rest && i < from.rows; ++i) {
    store(&to(i, whole), by_masks ? load_some(&from(i, whole), rest) : Vec<T>{});
  }
  copy(by_masks ? from.block(0, 0, from.rows, whole) : from, to);
}

}  // namespace
}  // namespace fastvrf
