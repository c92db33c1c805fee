// Product, activation and the products that follow, fused over tiles of z that stay in the cache.
#pragma once

#include "activations.h"
#include "fast_phases.h"
#include "fast_products.h"
#include "gaussian.h"
#include "hadamard.h"
#include "inner.h"
#include "sweep_plan.h"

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
        columns_(s.draws && plan.projects && !plan.rounds.phases ? plan.d : 0, plan.tile),
        transposed_(plan.tile, plan.rounds.gram ? 0 : s.gram.first.cols),
        draws_(plan.block, s.draws && s.x_grad ? plan.tile : 0, plan.d, plan.rounds.x_grad),
        weights_{weights_factor(0), weights_factor(1)},
        right_{right_factor(0), right_factor(1)},
        points_(s.mean ? 2 + plan.block : 0, plan.d),
        z_rows_(s.gram ? plan.n : plan.block),
        tiles_(1 + 2 * plan.block + plan.per_basis * z_rows_, plan.tile),
        shifts_(plan.block),
        kept_points_(plan.rounds.phases ? plan.kept_points() : 0) {
    if (plan.rounds.phases && plan.projects) {
      fast_phases_.emplace(most(kept_points_, plan.block), plan.block, plan.d, plan.tile);
    }
    if (plan.rounds.gram) fast_gram_.emplace(plan.n, plan.tile, plan.n, kFeatureGrid * s.scale);
  }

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
      first_tile_ = col_ == bases.begin;
      const Into by_point = set_if(first_tile_);
      for (task_ = tasks.begin; task_ < tasks.end; ++task_) {
        pack_tile(tasks, points.size());
        ahead_ = task_ + 1 == tasks.end ? next_draws(points.size()) : Ahead{};
        for (Index block = 0; block < blocks; ++block) {
          const Range rows = share(points.size(), block, blocks, kTileRows);
          row_ = points.begin + rows.begin;
          rows_ = rows.size();
          slot_ = kept_points_ ? (task_ - tasks.begin) * points.size() + rows.begin : 0;
          checkpoint(rows_ * cols_ * (plan_.phase_cost() + 16));
          run_block(by_point, set_if(block == 0));
        }
        if (s_.gram) add_gram(by_point, col_ + cols_ == bases.end);
      }
    }
  }

 private:
  Factor<T> weights_factor(int which) const {
    if (which >= plan_.per_basis) return {0, 0, 0, {}};
    return {plan_.block, plan_.tile, s_.weights.first.cols, plan_.rounds.predicted};
  }
  Factor<T> right_factor(int which) const {
    if (which >= plan_.per_basis || !s_.left) return {0, 0, 0, {}};
    return {plan_.block, s_.right.first.cols, plan_.tile, plan_.rounds.gradient};
  }

  Matrix<T> tile(Index row, Index rows) const {
    return tiles_.view(0, 0).block(row, 0, rows, cols_);
  }
  Matrix<T> bias() const { return tile(0, 1); }
  Matrix<T> phase() const { return tile(1, rows_); }                // and later its gradient
  Matrix<T> spare() const { return tile(1 + plan_.block, rows_); }  // slopes, or sines' gradient
  // `which` of a basis's features: 0, or 1 for the sines.
  Index first_z_row(int which) const { return 1 + 2 * plan_.block + which * z_rows_; }
  Matrix<T> z(int which) const { return tile(first_z_row(which) + (s_.gram ? row_ : 0), rows_); }
  Matrix<T> second() const { return plan_.per_basis > 1 ? z(1) : spare(); }
  Matrix<T> gaussian(int row) const { return points_.view(0, 0).block(row, 0, 1, plan_.d); }
  Matrix<T> points() const {
    return s_.mean ? points_.view(0, 0).block(2, 0, rows_, plan_.d) : these_rows(s_.x[task_]);
  }
  Matrix<T> these_rows(const Matrix<T>& m) const { return m.block(row_, 0, rows_, m.cols); }
  Matrix<T> these_cols(const Matrix<T>& m, int which = 0) const {
    return m.block(0, which * plan_.bases + col_, m.rows, cols_);
  }
  Matrix<T> these_features(const Batch<T>& rows, int which) const {
    return these_cols(rows[task_].transposed(), which).transposed();
  }
  Matrix<T> kept(const Batch<T>& all, bool tiled, int which = 0) const {
    if (!tiled || !all) return these_cols(these_rows(all[task_]), which);
    const Index start = (which * plan_.bases + col_) * plan_.n + row_ * cols_;
    return {all[task_].data + start, rows_, cols_, cols_, 1};
  }
  Matrix<T> term(const Terms<T>& terms) const { return terms.of(task_, part_); }

  // Everything that depends on the bases and not on the points. What tasks share is packed once.
  void pack_tile(Range tasks, Index points) {
    const auto is_new = [&](const Batch<T>& all) {
      return all && (task_ == tasks.begin || all.task_stride != 0);
    };
    const auto served = [&](const Batch<T>& all) {
      return all.task_stride == 0 ? tasks.size() * points : points;
    };
    if (task_ == tasks.begin && (plan_.projects || s_.x_grad)) pack_draws(served(s_.draws));
    if (is_new(s_.bias)) {
      copy_padded(these_cols(s_.bias[task_]), bias());
      if (!plan_.projects) fill(bias(), T(0));  // stored phases hold it already
    }
    if (is_new(s_.mean)) copy_padded(s_.mean[task_], gaussian(0));
    if (is_new(s_.std)) copy_padded(s_.std[task_], gaussian(1));
    for (int which = 0; which < plan_.per_basis; ++which) {
      if (is_new(s_.weights) && !predicts_by_dots()) {
        weights_[which].set(these_features(s_.weights, which), served(s_.weights));
      }
      if (is_new(s_.right) && s_.left && !differentiates_by_dots()) {
        right_[which].set(these_features(s_.right, which).transposed(), served(s_.right));
      }
    }
  }

  void pack_draws(Index served) {
    if (s_.signs) return hadamard_.pack(s_.signs.first, s_.lengths.first, col_, cols_);
    const Matrix<T> columns = these_cols(s_.draws[task_].transposed());
    if constexpr (kCanRound<T>) {
      if (fast_phases_) fast_phases_->pack(columns.transposed());
    }
    if (plan_.projects && !fast_phases_ && !draws_serve_once_) columns_.pack(columns);
    if (s_.x_grad) draws_.set(columns.transposed(), served);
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
    return draws_serve_once_ && !fast_phases_ ? most(1, kDepth / plan_.d) * kPanel<T> : cols_;
  }

  void run_block(Into by_point, Into by_basis) {
    if (s_.mean && ((plan_.projects && !fast_phases_) || s_.draws_grad)) {
      scale_points(these_rows(s_.x[task_]), gaussian(0).data, gaussian(1).data, points(),
                   shifts_.data());
    }
    find_features();
    for (int which = 0; which < plan_.per_basis; ++which) {
      if (s_.predicted) predict(which, which ? Into::kAdd : by_point);
      if (s_.projected) project(which, by_basis);
    }
    if (s_.right) pull_back(by_point, by_basis);
  }

  void project(int which, Into into) const {
    const Matrix<T> left = these_rows(s_.left[task_]);
    const Matrix<T> total = these_cols(term(terms_.projected), which);
    if (total.col_stride == 1)
      return multiply(left.transposed(), Panels<T>::of(z(which)), total, into);
    multiply_unpacked(z(which).transposed(), left, total.transposed(), into);
  }

  bool predicts_by_dots() const {
    return s_.weights.first.row_stride == 1 && suits_dots<T>(s_.weights.first.cols, cols_);
  }

  void predict(int which, Into into) const {
    const Matrix<T> total = these_rows(term(terms_.predicted));
    if (predicts_by_dots())
      return dots(z(which), these_features(s_.weights, which).transposed(), total, into);
    weights_[which].multiply(z(which), total, into, next_points(total.cols));
  }

  // For draws that would be packed for few points, or mostly be padding.
  bool projects_by_dots(Index points) const {
    if (s_.draws.first.col_stride != 1 || (!s_.mean && s_.x.first.col_stride != 1)) return false;
    return (draws_serve_once_ && suits_dots<T>(points, plan_.d)) ||
           (cols_ < kPanel<T> && suits_dots<T>(cols_, plan_.d));
  }

  void find_phases() {
    if (s_.signs) return hadamard_.multiply(points(), phase());
    if constexpr (kCanRound<T>) {
      if (fast_phases_) return find_fast_phases();
    }
    if (projects_by_dots(rows_)) {
      return padded_dots(points(), these_features(s_.draws, 0), phase());
    }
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

  void find_fast_phases() {
    PointBlock block = {these_rows(s_.x[task_]), nullptr, nullptr, slot_,
                        first_tile_ || !kept_points_};
    if (s_.mean) block.mean = gaussian(0).data, block.std = gaussian(1).data;
    fast_phases_->find(block, phase(), shifts_.data(), ahead_);
    advance_ahead(cols_);
  }

  void find_features() {
    if (!plan_.computes) return read_features();
    const Matrix<T> kept_phases = kept(s_.phases, true);
    const T* shifts = s_.mean && plan_.projects ? shifts_.data() : nullptr;
    plan_.projects ? find_phases() : copy_padded(kept_phases, phase());
    if (plan_.projects && kept_phases) add_up_phases(phase(), shifts, bias().data, kept_phases);
    activate(s_.activation, s_.fast, plan_.needs_slopes, phase(), shifts, bias().data, s_.scale,
             z(0), second());
    for (int which = 0; s_.z && !s_.filled && which < plan_.per_basis; ++which) {
      copy(z(which), kept(s_.z, s_.tiled, which));
    }
    if (s_.slopes && plan_.needs_slopes) copy(spare(), kept(s_.slopes, s_.tiled));
  }

  void read_features() const {
    if (s_.right && plan_.needs_slopes) copy_padded(kept(s_.slopes, s_.tiled), spare());
    if (plan_.needs_slopes && !(s_.gram || s_.predicted || s_.projected)) return;
    for (int which = 0; which < plan_.per_basis; ++which) {
      copy_padded(kept(s_.z, s_.tiled, which), z(which));
    }
  }

  void add_gram(Into into, bool last) const {
    for (int which = 0; which < plan_.per_basis; ++which, into = Into::kAdd) {
      add_lower_half(tile(first_z_row(which), plan_.n), term(terms_.gram), into);
    }
    if (last) mirror(term(terms_.gram));
  }

  void add_lower_half(const Matrix<T> z, const Matrix<T> gram, Into into) const {
    if constexpr (kCanRound<T>) {
      if (fast_gram_) return (*fast_gram_)(z, z, gram, into, true);
    }
    if (suits_dots<T>(plan_.n, cols_)) return dots(z, z, gram, into, true);
    transposed_.pack(z.transposed());
    multiply_packed(transposed_, transposed_, cols_, gram, into);
  }

  bool differentiates_by_dots() const {
    const Index served = s_.right.task_stride == 0 ? plan_.tasks * plan_.n : plan_.n;
    return s_.left.first.col_stride == 1 && s_.right.first.col_stride == 1 &&
           suits_dots<T>(least(served, cols_), s_.right.first.cols);
  }

  // dots(), into scratch whose rows are then padded with zeros.
  void padded_dots(const Matrix<T> a, const Matrix<T> b, const Matrix<T> out) const {
    for (Index i = 0; i < out.rows; ++i)
      store(&out(i, (cols_ - 1) / kLanes<T> * kLanes<T>), Vec<T>{});
    dots(a, b, out, Into::kSet);
  }

  void find_gradient(int which, const Matrix<T> grad) const {
    if (!s_.left)
      return copy_padded(these_cols(these_rows(s_.right[task_].transposed()), which), grad);
    if (differentiates_by_dots()) {
      return padded_dots(these_rows(s_.left[task_]), these_features(s_.right, which), grad);
    }
    right_[which].multiply(these_rows(s_.left[task_]),
                           grad.block(0, 0, rows_, round_up(cols_, kLanes<T>)), Into::kSet);
  }

  void pull_back(Into by_point, Into by_basis) {
    const Matrix<T> grad = phase(), sine_grad = spare(), first = z(0), other = second(),
                    shift_grad = these_rows(term(terms_.shift_grad));
    find_gradient(0, grad);
    if (plan_.per_basis > 1) find_gradient(1, sine_grad);
    for (Index i = 0; i < grad.rows; ++i) {
      const T sum = pull_back_activation(s_.activation, cols_, s_.scale, &first(i, 0), &other(i, 0),
                                         &sine_grad(i, 0), &grad(i, 0));
      if (shift_grad) shift_grad(i, 0) = sum + (by_point == Into::kSet ? 0 : shift_grad(i, 0));
    }
    if (s_.x_grad && s_.signs) {
      hadamard_.pull_back(grad, these_rows(term(terms_.x_grad)), by_point == Into::kAdd);
    } else if (s_.x_grad) {
      draws_.multiply(grad, these_rows(term(terms_.x_grad)), by_point,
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
  Packed<T> columns_, transposed_;           // drawsᵀ, zᵀ
  Factor<T> draws_, weights_[2], right_[2];  // the last is rightᵀ; one for cosines, one for sines
  Scratch<T> points_;
  const Index z_rows_;
  Scratch<T> tiles_;
  Buffer<T> shifts_;
  const Index kept_points_;
  std::optional<FastPhases> fast_phases_;
  std::optional<GridProduct> fast_gram_;
  Ahead ahead_;
  bool draws_serve_once_ = false, first_tile_ = false;
  Index slot_ = 0;  // of this block's first point, among those that are kept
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
