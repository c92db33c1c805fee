// Product, cosine and the products that follow, fused over tiles of z that stay in the cache.
#pragma once

#include "gaussian.h"
#include "hadamard.h"
#include "inner.h"
#include "sweep_plan.h"
#include "trig.h"

namespace fastvrf {
namespace {

template <class T>
class SweepWorker {
 public:
  SweepWorker(const Sweep<T>& s, const SweepPlan<T>& plan, const SweepTerms<T>& terms)
      : s_(s),
        plan_(plan),
        terms_(terms),
        hadamard_(plan.transform, plan.tile),
        columns_(s.draws && plan.projects ? plan.d : 0, plan.tile),
        draws_(s.draws && s.x_grad ? plan.tile : 0, plan.d),
        weights_(plan.tile, s.weights.first.cols),
        right_(s.left ? s.right.first.cols : 0, plan.tile),
        transposed_(plan.tile, s.gram.first.cols),
        points_(s.mean ? 2 + plan.block : 0, plan.d),
        tiles_(1 + 2 * plan.block + (s.gram ? plan.n : plan.block), plan.tile),
        shifts_(plan.block) {}

  void operator()(Index item) {
    const Split split = plan_.split;
    part_ = item % split.parts();
    const Range tasks = share(plan_.tasks, item / split.parts(), split.groups);
    const Range points = share(plan_.n, part_ % split.point_parts, split.point_parts);
    const Range bases =
        share(plan_.bases, part_ % split.basis_parts, split.basis_parts, plan_.grain);
    const Index blocks = ceil_div(points.size(), plan_.block);
    draws_serve_once_ = blocks == 1 && tasks.size() == 1;
    for (col_ = bases.begin; col_ < bases.end; col_ += plan_.tile) {
      cols_ = least(plan_.tile, bases.end - col_);
      const Into by_point = set_if(col_ == bases.begin);
      for (task_ = tasks.begin; task_ < tasks.end; ++task_) {
        pack_tile(task_ == tasks.begin);
        ahead_ = task_ + 1 == tasks.end ? next_draws(points.size()) : Ahead{};
        for (Index block = 0; block < blocks; ++block) {
          const Range rows = share(points.size(), block, blocks, kTileRows);
          row_ = points.begin + rows.begin;
          rows_ = rows.size();
          checkpoint(rows_ * cols_ * (plan_.phase_cost() + 16));
          run_block(by_point, set_if(block == 0));
        }
        if (s_.gram) add_gram(by_point, col_ + cols_ == bases.end);
      }
    }
  }

 private:
  Matrix<T> tile(Index row, Index rows) const {
    return tiles_.view(0, 0).block(row, 0, rows, cols_);
  }
  Matrix<T> bias() const { return tile(0, 1); }
  Matrix<T> phase() const { return tile(1, rows_); }  // and later its gradient
  Matrix<T> slope() const { return tile(1 + plan_.block, rows_); }
  Matrix<T> cos() const { return tile(1 + 2 * plan_.block + (s_.gram ? row_ : 0), rows_); }
  Matrix<T> gaussian(int row) const { return points_.view(0, 0).block(row, 0, 1, plan_.d); }
  Matrix<T> points() const {
    return s_.mean ? points_.view(0, 0).block(2, 0, rows_, plan_.d) : these_rows(s_.x[task_]);
  }
  Matrix<T> these_rows(const Matrix<T>& m) const { return m.block(row_, 0, rows_, m.cols); }
  Matrix<T> these_cols(const Matrix<T>& m) const { return m.block(0, col_, m.rows, cols_); }
  Matrix<T> kept(const Batch<T>& all, bool tiled) const {
    if (!tiled || !all) return these_cols(these_rows(all[task_]));
    return {all[task_].data + col_ * plan_.n + row_ * cols_, rows_, cols_, cols_, 1};
  }
  Matrix<T> term(const Terms<T>& terms) const { return terms.of(task_, part_); }

  // Everything that depends on the bases and not on the points.
  void pack_tile(bool new_draws) const {
    if (new_draws && (plan_.projects || s_.x_grad)) pack_draws();
    copy_padded(these_cols(s_.bias[task_]), bias());
    if (!plan_.projects) fill(bias(), T(0));  // stored phases hold it already
    if (s_.mean) {
      copy_padded(s_.mean[task_], gaussian(0));
      copy_padded(s_.std[task_], gaussian(1));
    }
    if (s_.weights) weights_.pack(these_cols(s_.weights[task_].transposed()).transposed());
    if (s_.right && s_.left) right_.pack(these_cols(s_.right[task_].transposed()));
  }

  void pack_draws() const {
    if (s_.signs) return hadamard_.pack(s_.signs.first, s_.lengths.first, col_, cols_);
    const Matrix<T> columns = these_cols(s_.draws[task_].transposed());
    if (plan_.projects && !draws_serve_once_) columns_.pack(columns);
    if (s_.x_grad) draws_.pack(columns.transposed());
  }

  // The draws that are packed next, at the pace that fetches them during this tile's phases.
  Ahead next_draws(Index points) const {
    if (!s_.draws || s_.draws.first.col_stride != 1) return {};
    const Index step = ceil_div(kPanel<T> * sizeof(T), ceil_div(points, kTileRows));
    return Ahead::of(s_.draws[task_], col_ + packed_at_once(), step);
  }

  void advance_ahead(Index cols) {
    ahead_.address +=
        ahead_.step * plan_.d * ceil_div(rows_, kTileRows) * ceil_div(cols, kPanel<T>);
  }

  // The next block of points, at the pace that fetches them during a product with `cols` columns.
  Ahead next_points(Index cols) const {
    if (!s_.mean || s_.x.first.col_stride != 1) return {};
    const Index step = kTileRows * plan_.d * sizeof(T) / (cols_ * ceil_div(cols, kPanel<T>));
    return Ahead::of(s_.x[task_], row_ + rows_, least(step, kCacheLine));
  }

  // Draws that serve once are packed a few panels at a time, and stay in the first-level cache.
  Index packed_at_once() const {
    return draws_serve_once_ ? most(1, kDepth / plan_.d) * kPanel<T> : cols_;
  }

  void run_block(Into by_point, Into by_basis) {
    if (s_.mean && (plan_.projects || s_.draws_grad)) {
      scale_points(these_rows(s_.x[task_]), gaussian(0).data, gaussian(1).data, points(),
                   shifts_.data());
    }
    find_features();
    if (s_.predicted) {
      multiply(cos(), weights_.panels(), these_rows(term(terms_.predicted)), by_point,
               next_points(s_.weights.first.cols));
    }
    if (s_.projected) {
      multiply(these_rows(s_.left[task_]).transposed(), Panels<T>::of(cos()),
               these_cols(term(terms_.projected)), by_basis);
    }
    if (s_.right) pull_back(by_point, by_basis);
  }

  void find_phases() {
    if (s_.signs) return hadamard_.multiply(points(), phase());
    const Index run = packed_at_once();
    const Matrix<T> columns = these_cols(s_.draws[task_].transposed());
    for (Index j = 0; j < cols_; j += run) {
      const Index cols = least(run, cols_ - j);
      if (draws_serve_once_) columns_.pack(columns.block(0, j, plan_.d, cols));
      multiply(points(), columns_.panels(), phase().block(0, j, rows_, round_up(cols, kLanes<T>)),
               Into::kSet, ahead_);
      advance_ahead(cols);
    }
  }

  void find_features() {
    const Matrix<T> kept_cos = kept(s_.cos, s_.tiled);
    const Matrix<T> kept_slope = kept(s_.sin, s_.tiled);
    if (!plan_.computes) {
      if (s_.gram || s_.predicted || s_.projected) copy_padded(kept_cos, cos());
      if (s_.right) copy_padded(kept_slope, slope());
      return;
    }
    const Matrix<T> kept_phases = kept(s_.phases, true);
    const T* shifts = s_.mean && plan_.projects ? shifts_.data() : nullptr;
    plan_.projects ? find_phases() : copy_padded(kept_phases, phase());
    if (plan_.projects && kept_phases) add_up_phases(phase(), shifts, bias().data, kept_phases);
    (s_.right || s_.sin ? cosines<true, T> : cosines<false, T>)(phase(), shifts, bias().data,
                                                                s_.scale, cos(), slope());
    if (kept_cos && !s_.filled) copy(cos(), kept_cos);
    if (kept_slope) copy(slope(), kept_slope);
  }

  void add_gram(Into into, bool last) const {
    transposed_.pack(tile(1 + 2 * plan_.block, plan_.n).transposed());
    multiply_packed(transposed_, transposed_, cols_, term(terms_.gram), into);
    if (last) mirror(term(terms_.gram));
  }

  void pull_back(Into by_point, Into by_basis) {
    const Matrix<T> grad = phase(), slopes = slope(),
                    shift_grad = these_rows(term(terms_.shift_grad));
    if (s_.left) {
      const Matrix<T> padded = grad.block(0, 0, rows_, round_up(cols_, kLanes<T>));
      multiply(these_rows(s_.left[task_]), right_.panels(), padded, Into::kSet);
    } else {
      copy_padded(these_cols(these_rows(s_.right[task_].transposed())), grad);
    }
    for (Index i = 0; i < grad.rows; ++i) {
      Vec<T> sum = {};
      for (Index j = 0; j < grad.cols; j += kLanes<T>) {
        const Vec<T> product = load(&grad(i, 0) + j) * load(&slopes(i, 0) + j);
        store(&grad(i, 0) + j, product);
        sum += product;
      }
      if (!shift_grad) continue;
      shift_grad(i, 0) = sum_lanes<T>(sum) + (by_point == Into::kSet ? 0 : shift_grad(i, 0));
    }
    if (s_.x_grad && s_.signs) {
      hadamard_.pull_back(grad, these_rows(term(terms_.x_grad)), by_point == Into::kAdd);
    } else if (s_.x_grad) {
      multiply(grad, draws_.panels(), these_rows(term(terms_.x_grad)), by_point,
               plan_.projects ? next_points(plan_.d) : ahead_);
      if (!plan_.projects) advance_ahead(cols_);  // this product is as long as the one left out
    }
    const Panels<T> panels = Panels<T>::of(grad);
    if (s_.draws_grad) {
      multiply(points().transposed(), panels, these_cols(term(terms_.draws_grad)), by_basis);
    }
    if (s_.bias_grad) {
      T one = 1;
      multiply<T>({&one, 1, rows_, 0, 0}, panels, these_cols(term(terms_.bias_grad)), by_basis);
    }
  }

  const Sweep<T>& s_;
  const SweepPlan<T>& plan_;
  const SweepTerms<T>& terms_;
  HadamardTile<T> hadamard_;
  Packed<T> columns_, draws_, weights_, right_, transposed_;  // drawsᵀ, draws, weights, rightᵀ, zᵀ
  Scratch<T> points_, tiles_;
  Buffer<T> shifts_;
  Ahead ahead_;
  bool draws_serve_once_ = false;
  Index task_ = 0, part_ = 0, row_ = 0, rows_ = 0, col_ = 0, cols_ = 0;  // the tile in hand
};

template <class T>
void sweep(const Sweep<T>& s, int threads) {
  const SweepPlan<T> plan(s, threads);
  const SweepTerms<T> terms(s, plan);
  parallel_for(plan.split.items(), plan.threads, [&] { return SweepWorker<T>(s, plan, terms); });
  terms.add_up(plan.threads);
  if (terms.shift_total) pull_back_gaussian(s, terms.shift_total, plan.threads);
}

}  // namespace
}  // namespace fastvrf
