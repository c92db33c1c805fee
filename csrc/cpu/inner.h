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

// Products of rows, in the numbers' own arithmetic.
template <class T>
class RowProduct {
 public:
  // With `by_dots` nothing is packed.
  RowProduct(Index rows, Index depth, Index cols, bool by_dots)
      : by_dots_(by_dots), a_(by_dots ? 0 : depth, rows), b_(by_dots ? 0 : depth, cols) {}

  // out = a bᵀ, or out + a bᵀ; with `lower`, for b = a, only the lower half.
  void operator()(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, Into into,
                  bool lower) const {
    if (by_dots_) return dots(a, b, out, into, lower);
    if (!lower && suits_unpacked(a.rows, b.transposed())) {
      return multiply_unpacked(a, b.transposed(), out, into);
    }
    a_.pack(a.transposed());
    if (!lower) b_.pack(b.transposed());
    multiply_packed(a_, lower ? a_ : b_, a.cols, out, into);
  }

 private:
  const bool by_dots_;
  Packed<T> a_, b_;
};

template <class T>
constexpr Index kInnerBlock = 1024 / sizeof(T);  // two packed blocks stay in the second level

// Takes a Product of two blocks of rows, `run` terms at a time.
template <class T, class Product>
class InnerWorker {
 public:
  template <class MakeProduct>
  InnerWorker(const Batch<T>& a, const Batch<T>& b, const Terms<T>& out, Index parts, Index run,
              MakeProduct make_product)
      : a_(a),
        b_(b ? b : a),
        symmetric_(!b),
        out_(out),
        parts_(parts),
        run_(run),
        product_(make_product()) {}

  static Index blocks(const Batch<T>& side) { return ceil_div(side.first.rows, kInnerBlock<T>); }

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
    for (Index k = terms.begin; k < terms.end; k += run_) {
      const Index depth = least(run_, terms.end - k);
      checkpoint(out.rows * out.cols * depth);
      const Matrix<T> a = a_[task].block(rows.begin, k, rows.size(), depth),
                      b = b_[task].block(cols.begin, k, cols.size(), depth);
      product_(a, b, out, set_if(k == terms.begin), diagonal);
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
  const Index parts_, run_;
  const Product product_;
};

template <class T, class MakeProduct>
void inner_by(const Batch<T>& a, const Batch<T>& b, const Batch<T>& out, int threads, Index run,
              MakeProduct make_product) {
  using Worker = InnerWorker<T, decltype(make_product())>;
  const Index size = out.tasks * out.first.rows * out.first.cols, depth = a.first.cols;
  threads = threads_for(
      double(out.tasks) * (out.first.rows + 4) * (out.first.cols + 4) * (depth + 8), threads);
  const Index blocks = out.tasks * Worker::blocks(a) * Worker::blocks(b ? b : a);
  // Blocks differ in cost, so only many of them balance by themselves.
  const Index wanted = blocks >= 16 * threads ? 1 : parts_to_balance(out.tasks, threads);
  const Index parts = least(wanted, least(ceil_div(depth, kDepth), parts_that_fit<T>(size)));
  const Terms<T> terms(out, parts);
  parallel_for(blocks * parts, threads,
               [&] { return Worker(a, b, terms, parts, run, make_product); });
  terms.add_up(threads);
}

template <class T>
void inner(const Batch<T>& a, const Batch<T>& b, const Batch<T>& out, int threads) {
  const Index n = out.first.rows, m = out.first.cols, depth = a.first.cols;
  const bool contiguous = a.first.col_stride == 1 && (!b || b.first.col_stride == 1);
  const bool by_dots = contiguous && suits_dots<T>(least(n, m), depth);
  inner_by(a, b, out, threads, by_dots ? kDepth * kLanes<T> : kDepth, [&] {
    return RowProduct<T>(least(n, kInnerBlock<T>), least(depth, kDepth), least(m, kInnerBlock<T>),
                         by_dots);
  });
}

}  // namespace
}  // namespace fastvrf
