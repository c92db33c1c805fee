// Small systems, one in each lane of a vector: scalar Cholesky, with no shuffles and no edges.
#pragma once

#include "ridge.h"

namespace fastvrf {
namespace {

template <class T>
class LaneSolver {
  static constexpr int W = kLanes<T>;

 public:
  static constexpr Index kMaxSize = 40;

  explicit LaneSolver(const Solve<T>& s)
      : s_(s),
        n_(s.y.first.rows),
        outputs_(s.y.first.cols),
        buffer_(n_ * (n_ + outputs_ + 1)),
        factor_(buffer_.data()),
        inverse_(factor_ + n_ * n_),
        y_(inverse_ + n_) {}

  void operator()(Index group) {
    first_ = group * W;
    count_ = least(W, s_.y.tasks - first_);
    Vec<T> added = {};
    Bits<T> info = {};
    if (s_.gram) {
      info = factorize(added);
      for (int retry = 0; s_.jitter > 0 && retry < kJitterRetries; ++retry) {
        bool failed = false;
        for (int lane = 0; lane < count_; ++lane) {
          if (info[lane]) added[lane] = jitter_for(s_, first_ + lane, retry), failed = true;
        }
        if (failed) info = factorize(added);
      }
    } else {
      gather(s_.factor, factor_);
      for (Index i = 0; i < n_; ++i) inverse_[i] = 1 / factor_[i * n_ + i];
    }
    gather(s_.y, y_);
    for (Index i = 0; s_.mask && i < n_; ++i) {
      const Bits<T> keep = real(i);
      for (Index c = 0; c < outputs_; ++c) y_[i * outputs_ + c] = keep ? y_[i * outputs_ + c] : 0;
    }
    substitute();
    scatter(y_, s_.alpha);
    if (!s_.gram) return;
    if (s_.factor) scatter(factor_, s_.factor);
    for (int lane = 0; lane < count_; ++lane) {
      const Matrix<T> diagonal = {reinterpret_cast<T*>(factor_) + lane, 1, n_, 0, (n_ + 1) * W};
      report(s_, first_ + lane, info[lane], added[lane], diagonal);
    }
  }

 private:
  Matrix<T> lanes(Vec<T>* vectors, Index size) const {
    return {reinterpret_cast<T*>(vectors), size, count_, W, 1};
  }

  void gather(const Batch<T>& from, Vec<T>* to) const {
    Matrix<T> m = from[first_];
    if (m.row_stride == m.cols * m.col_stride) m.cols *= m.rows, m.rows = 1;
    for (Index i = 0; i < m.rows; ++i) {
      copy_padded<T>({&m(i, 0), m.cols, count_, m.col_stride, from.task_stride},
                     lanes(to + i * m.cols, m.cols));
    }
  }

  void scatter(Vec<T>* from, const Batch<T>& to) const {
    const Index size = to.first.rows * to.first.cols;
    copy<T>(lanes(from, size).transposed(), {to[first_].data, count_, size, to.task_stride, 1});
  }

  Bits<T> real(Index i) const {
    Bits<T> is = {};
    for (int lane = 0; lane < count_; ++lane) is[lane] = -is_real(s_, first_ + lane, i);
    return is;
  }

  // Unused lanes and masked points get rows of the identity. Returns info.
  Bits<T> factorize(Vec<T> added) const {
    const Index n = n_;
    Vec<T> ridge = {};
    for (int lane = 0; lane < count_; ++lane) ridge[lane] = s_.ridge[first_ + lane](0, 0);
    gather(s_.gram, factor_);
    Bits<T> info = {}, keep[kMaxSize];
    for (Index i = 0; i < n; ++i) keep[i] = i == 0 || s_.mask ? real(i) : keep[0];
    for (Index j = 0; j < n; ++j) {
      Vec<T>* pivot_row = factor_ + j * n;
      const Vec<T> diagonal = keep[j] ? pivot_row[j] + ridge + added : 1;
      const Vec<T> pivot = diagonal - dot(pivot_row, 1, pivot_row, 1, j);
      info = (info != 0) | ((pivot > 0) & (pivot < kInfinity<T>)) ? info : int(j + 1);
      Vec<T> root;
      for (int lane = 0; lane < W; ++lane) root[lane] = square_root(pivot[lane]);
      const Vec<T> inverse = inverse_[j] = 1 / (pivot_row[j] = root);
      for (Index i = j + 1; i < n; ++i) {
        Vec<T>* row = factor_ + i * n;
        row[j] = keep[i] & keep[j] ? (row[j] - dot(row, 1, pivot_row, 1, j)) * inverse : 0;
        pivot_row[i] = Vec<T>{};
      }
    }
    return info;
  }

  void substitute() const {
    const Index n = n_, outputs = outputs_;
    for (Index i = 0; i < n; ++i) {
      for (Vec<T>* y = y_; y < y_ + outputs; ++y) {
        y[i * outputs] = (y[i * outputs] - dot(factor_ + i * n, 1, y, outputs, i)) * inverse_[i];
      }
    }
    if (s_.halfway) return;
    for (Index i = n - 1; i >= 0; --i) {
      const Vec<T>* column = factor_ + (n - 1) * n + i;
      for (Vec<T>* y = y_; y < y_ + outputs; ++y) {
        const Vec<T> sum = dot(column, -n, y + (n - 1) * outputs, -outputs, n - 1 - i);
        y[i * outputs] = (y[i * outputs] - sum) * inverse_[i];
      }
    }
  }

  FASTVRF_INLINE static Vec<T> dot(const Vec<T>* a, Index a_step, const Vec<T>* b, Index b_step,
                                   Index size) {
    Vec<T> sum = {};
    for (Index k = 0; k < size; ++k) sum += a[k * a_step] * b[k * b_step];
    return sum;
  }

  const Solve<T>& s_;
  const Index n_, outputs_;
  Buffer<Vec<T>> buffer_;
  Vec<T>*const factor_, *const inverse_, *const y_;
  Index first_ = 0, count_ = 0;  // the tasks in hand
};

}  // namespace
}  // namespace fastvrf
