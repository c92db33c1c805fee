// One system at a time, a panel of columns at a time.
//
// The next rows of the factor L solve a triangular system with the rows above them, just as the
// right-hand sides do. So one substitution, made of matrix products, does nearly all the work.
//
// A substitution reads L from the top. So threads can share a system: each takes the next panel,
// and waits only if it catches up with the rows that another is still making.
#pragma once

#include <sched.h>

#include "parallel.h"
#include "product.h"
#include "ridge.h"

namespace fastvrf {
namespace {

template <class T>
class BlockedSolver {
  static constexpr int W = kLanes<T>;
  static constexpr Index kStrip = 4 * kTileRows;  // rows of L that meet a wide panel together

 public:
  BlockedSolver(const Solve<T>& s, int threads)
      : s_(s),
        n_(s.y.first.rows),
        threads_(threads),
        width_(panel_width(n_, threads)),
        own_factor_(n_, s.factor ? 0 : n_),
        panels_(threads * n_, width_),
        inverse_(n_) {}

  // Whether the threads are done sooner by sharing each system in turn than by taking one each.
  static bool sharing_pays(const Solve<T>& s, int threads) {
    constexpr double kWake = 1 << 20;  // multiply-adds
    const Index n = s.y.first.rows, outputs = s.y.first.cols;
    const double factor = s.gram ? double(n) * n * n / 6 : 0,
                 columns = double(n) * n * round_up(outputs, W);
    const Index on_factor = least(threads, most(1, n / (6 * panel_width(n, threads))));
    const Index on_columns = least(threads, ceil_div(outputs, kPanel<T>));
    return s.y.tasks * (kWake + factor / on_factor + columns / on_columns) < factor + columns;
  }

  void operator()(Index task) {
    task_ = task;
    factor_ = s_.factor ? s_.factor[task] : own_factor_.view(n_, n_);
    if (s_.gram) {
      T added = 0;
      factorize(added);
      for (int retry = 0; info_ && s_.jitter > 0 && retry < kJitterRetries; ++retry) {
        factorize(added = jitter_for(s_, task, retry));
      }
      report<T>(s_, task, info_, added, {factor_.data, 1, n_, 0, factor_.row_stride + 1});
      if (info_) return;
    } else {
      for (Index i = 0; i < n_; ++i) inverse_.data()[i] = 1 / factor_(i, i);
      finished_ = n_;
    }
    const Index outputs = s_.y.first.cols;
    each_panel(outputs, least(width_, round_up(ceil_div(outputs, threads_), kPanel<T>)),
               [&](Index col, const Matrix<T> panel) { solve_columns(col, panel); });
  }

 private:
  // Each panel reads all of L, so they widen once L outgrows the cache. But the end of each is
  // work that no other thread can overlap.
  static Index panel_width(Index n, int threads) {
    const Index columns = least(64, n / (16 * most(2, threads)));
    return most(kPanel<T>, columns / kPanel<T> * kPanel<T>);
  }

  // Calls work(start, panel) for runs of `width` among `count`. They are begun in order.
  template <class Work>
  void each_panel(Index count, Index width, Work work) {
    Index next = 0;
    parallel_for(least(threads_, ceil_div(count, width)), threads_, [&] {
      return [&](Index slot) {
        for (Index start; (start = __atomic_fetch_add(&next, width, __ATOMIC_RELAXED)) < count;) {
          if (failed()) return;
          work(start, panels_.view(0, 0).block(slot * n_, 0, n_, least(width, count - start)));
        }
      };
    });
  }

  bool failed() const { return __atomic_load_n(&info_, __ATOMIC_RELAXED); }

  // False if those rows of L will never come.
  bool wait_for(Index rows) const {
    while (__atomic_load_n(&finished_, __ATOMIC_ACQUIRE) < rows) {
      if (failed()) return false;
      checkpoint(1 << 12);
      sched_yield();
    }
    return true;
  }

  void factorize(T added) {
    info_ = finished_ = 0;
    each_panel(n_, width_, [&](Index start, const Matrix<T> room) {
      const Index width = room.cols, end = start + width;
      const Matrix<T> panel = load_rows(start, room.block(0, 0, end, width), added);
      const Matrix<T> above = panel.block(0, 0, start, panel.cols);
      const Matrix<T> corner = panel.block(start, 0, width, panel.cols);
      if (!substitute(factor_, inverse_.data(), 1, above)) return;
      multiply(above.transposed().block(0, 0, width, start), Panels<T>::of(above), corner,
               Into::kSubtract);
      if (const Index pivot = factorize_corner(corner, inverse_.data() + start)) {
        return __atomic_store_n(&info_, start + pivot, __ATOMIC_RELAXED);
      }
      copy(panel.block(0, 0, end, width).transposed(), factor_.block(start, 0, width, end));
      __atomic_store_n(&finished_, end, __ATOMIC_RELEASE);
      if (s_.factor && end < n_) fill(factor_.block(start, end, width, n_ - end), T(0));
    });
  }

  // Rows of the system up to the diagonal, transposed and padded. Masked points get rows of the
  // identity.
  Matrix<T> load_rows(Index start, const Matrix<T> panel, T added) const {
    const Index width = panel.cols, end = start + width;
    copy_padded(s_.gram[task_].block(start, 0, width, end).transposed(), panel);
    for (Index i = 0; s_.mask && i < end; ++i) {
      if (is_real(s_, task_, i)) continue;
      fill(panel.block(i, 0, 1, width), T(0));
      if (i >= start) fill(panel.block(0, i - start, end, 1), T(0));
    }
    for (Index i = start; i < end; ++i) {
      T& diagonal = panel(i, i - start);
      diagonal = is_real(s_, task_, i) ? diagonal + s_.ridge[task_](0, 0) + added : 1;
    }
    return panel.block(0, 0, end, round_up(width, W));
  }

  // The upper factor of a block on the diagonal, in place. Returns info.
  static Index factorize_corner(const Matrix<T> corner, T* inverse) {
    for (Index i = 0; i < corner.rows; ++i) {
      T* row = &corner(i, 0);
      for (Index j = i / W * W; j < corner.cols; j += W) {
        Vec<T> sum = {};
        for (Index k = 0; k < i; ++k) sum += corner(k, i) * load(&corner(k, j));
        store(row + j, load(row + j) - sum);
      }
      if (!(row[i] > 0 && row[i] < kInfinity<T>)) return i + 1;
      const T root = square_root(row[i]), scale = inverse[i] = 1 / root;
      for (Index j = i / W * W; j < corner.cols; j += W) store(row + j, load(row + j) * scale);
      row[i] = root;
    }
    for (Index i = 1; i < corner.rows; ++i) fill(corner.block(i, 0, 1, i), T(0));
    return 0;
  }

  void solve_columns(Index col, const Matrix<T> room) const {
    const Index width = room.cols, last = n_ - 1;
    const Matrix<T> panel = room.block(0, 0, n_, round_up(width, W));
    copy_padded(s_.y[task_].block(0, col, n_, width), panel);
    for (Index i = 0; s_.mask && i < n_; ++i) {
      if (!is_real(s_, task_, i)) fill(panel.block(i, 0, 1, width), T(0));
    }
    substitute(factor_, inverse_.data(), 1, panel);
    if (!s_.halfway) {  // read from its far corner, Lᵀ is lower triangular too
      substitute({&factor_(last, last), n_, n_, -factor_.col_stride, -factor_.row_stride},
                 inverse_.data() + last, -1,
                 {&panel(last, 0), n_, panel.cols, -panel.row_stride, 1});
    }
    copy(room, s_.alpha[task_].block(0, col, n_, width));
  }

  // panel = lower⁻¹ panel, where inverse[i * step] = 1 / lower(i, i). False if L has failed.
  bool substitute(const Matrix<T> lower, const T* inverse, Index step,
                  const Matrix<T> panel) const {
    const Index strip = width_ > kPanel<T> ? kStrip : kTileRows;
    const auto subtract = [&](Index start, Index rows, Index from) {
      if (from == start) return;
      multiply(lower.block(start, from, rows, start - from),
               Panels<T>::of(panel.block(from, 0, 0, 0)), panel.block(start, 0, rows, panel.cols),
               Into::kSubtract);
    };
    checkpoint(panel.rows * panel.rows * panel.cols);
    for (Index first = 0; first < panel.rows; first += strip) {
      const Index end = least(first + strip, panel.rows);
      if (!wait_for(end)) return false;
      subtract(first, end - first, 0);
      for (Index start = first; start < end; start += kTileRows) {
        const Index rows = least(kTileRows, end - start);
        subtract(start, rows, first);
        solve_tile(lower.block(start, start, rows, rows), inverse + start * step, step,
                   panel.block(start, 0, rows, panel.cols));
      }
    }
    return true;
  }

  FASTVRF_INLINE static void solve_tile(const Matrix<T> lower, const T* inverse, Index step,
                                        const Matrix<T> panel) {
    for (Index j = 0; j < panel.cols; j += W) {
      Vec<T> solved[kTileRows];
#pragma GCC unroll 6
      for (int i = 0; i < kTileRows; ++i) {
        if (i >= panel.rows) break;
        Vec<T> value = load(&panel(i, j));
#pragma GCC unroll 6
        for (int k = 0; k < i; ++k) value -= lower(i, k) * solved[k];
        store(&panel(i, j), solved[i] = value * inverse[i * step]);
      }
    }
  }

  const Solve<T>& s_;
  const Index n_;
  const int threads_;  // that share one system
  const Index width_;
  Scratch<T> own_factor_, panels_;
  Buffer<T> inverse_;
  Index task_ = 0;
  Matrix<T> factor_;
  Index info_ = 0,
        finished_ = 0;  // the first pivot that failed, from 1; the rows of L that are made
};

}  // namespace
}  // namespace fastvrf
