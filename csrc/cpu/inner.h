// out = a bᵀ. With no b, the lower half of a aᵀ is computed and mirrored.
#pragma once

#include "dots.h"
#include "parallel.h"

namespace fastvrf {
namespace {

// out = a bᵀ from their packed transposes: all of it, or its lower half if they are the same.
template <class T>
void multiply_packed(const Packed<T>& a, const Packed<T>& b, Index depth, const Matrix<T> out,
                     Into into) {
  for (Index row = 0; row < out.rows; row += kPanel<T>) {
    const Index height = least(kPanel<T>, out.rows - row);
    multiply(a.panel(row, depth, height).transposed(), b.panels(),
             out.block(row, 0, height, &a == &b ? row + height : out.cols), into);
  }
}

template <class T>
void mirror(const Matrix<T> square) {
  for (Index i = 0; i < square.rows; ++i) {
    for (Index j = 0; j < i; ++j) square(j, i) = square(i, j);
  }
}

template <class T>
class InnerWorker {
 public:
  static constexpr Index kBlock = 1024 / sizeof(T);  // two packed blocks stay in the second level

  InnerWorker(const Batch<T>& a, const Batch<T>& b, const Terms<T>& out, Index parts)
      : a_(a),
        b_(b ? b : a),
        symmetric_(!b),
        out_(out),
        parts_(parts),
        by_dots_(a.first.col_stride == 1 && b_.first.col_stride == 1 &&
                 suits_dots<T>(least(a.first.rows, b_.first.rows), a.first.cols)),
        rows_(by_dots_ ? 0 : least(kDepth, a.first.cols), least(kBlock, a.first.rows)),
        cols_(by_dots_ ? 0 : least(kDepth, a.first.cols), least(kBlock, b_.first.rows)) {}

  static Index blocks(const Batch<T>& side) { return ceil_div(side.first.rows, kBlock); }

  void operator()(Index item) const {
    const Index part = item % parts_, across = blocks(b_), down = blocks(a_);
    const Index j = item / parts_ % across, i = item / parts_ / across % down;
    if (symmetric_ && j > i) return;
    const Index task = item / parts_ / across / down;
    const Range rows = share(a_.first.rows, i, down, kPanel<T>);
    const Range cols = share(b_.first.rows, j, across, kPanel<T>);
    const Range terms = share(a_.first.cols, part, parts_, 64);
    const Matrix<T> whole = out_.of(task, part);
    const Matrix<T> out = whole.block(rows.begin, cols.begin, rows.size(), cols.size());
    const bool diagonal = symmetric_ && i == j;
    const Index run = by_dots_ ? kDepth * kLanes<T> : kDepth;
    for (Index k = terms.begin; k < terms.end; k += run) {
      const Index depth = least(run, terms.end - k);
      checkpoint(out.rows * out.cols * depth);
      const Matrix<T> a = a_[task].block(rows.begin, k, rows.size(), depth),
                      b = b_[task].block(cols.begin, k, cols.size(), depth);
      if (by_dots_) {
        dots(a, b, out, set_if(k == terms.begin), diagonal);
        continue;
      }
      rows_.pack(a.transposed());
      if (!diagonal) cols_.pack(b.transposed());
      multiply_packed(rows_, diagonal ? rows_ : cols_, depth, out, set_if(k == terms.begin));
    }
    if (diagonal) {
      mirror(out);
    } else if (symmetric_) {
      copy(out.transposed(), whole.block(cols.begin, rows.begin, out.cols, out.rows));
    }
  }

 private:
  const Batch<T>&a_, &b_;
  const bool symmetric_;
  const Terms<T>& out_;
  const Index parts_;
  const bool by_dots_;
  Packed<T> rows_, cols_;
};

template <class T>
void inner(const Batch<T>& a, const Batch<T>& b, const Batch<T>& out, int threads) {
  using Worker = InnerWorker<T>;
  const Index size = out.tasks * out.first.rows * out.first.cols, depth = a.first.cols;
  threads = threads_for(
      double(out.tasks) * (out.first.rows + 4) * (out.first.cols + 4) * (depth + 8), threads);
  const Index blocks = out.tasks * Worker::blocks(a) * Worker::blocks(b ? b : a);
  // Blocks differ in cost, so only many of them balance by themselves.
  const Index wanted = blocks >= 16 * threads ? 1 : parts_to_balance(out.tasks, threads);
  const Index parts = least(wanted, least(ceil_div(depth, kDepth), parts_that_fit<T>(size)));
  const Terms<T> terms(out, parts);
  parallel_for(blocks * parts, threads, [&] { return Worker(a, b, terms, parts); });
  terms.add_up(threads);
}

}  // namespace
}  // namespace fastvrf
