// How a sweep is cut into tiles, and its tiles among threads.
#pragma once

#include <initializer_list>

#include "fast_products.h"
#include "parallel.h"

namespace fastvrf {
namespace {

constexpr Index kBasisGrain = 64;  // a whole number of panels at every vector width

// An item of work is one task, or a group that shares its draws, cut along either its points or its
// bases.
struct Split {
  Index groups = 1, point_parts = 1, basis_parts = 1;

  Index parts() const { return point_parts * basis_parts; }
  Index items() const { return groups * parts(); }
};

// Which products of a sweep are taken in integers. That with `left` never is, since `left` may be
// α, whose terms cancel.
struct Roundings {
  bool phases = false, gram = false;
  Rounding predicted, gradient, x_grad;

  template <class T>
  Roundings(const Sweep<T>& s, Index tile) {
    if (!kCanRound<T> || !s.fast) return;
    const Index n = s.x.first.rows, d = s.x.first.cols, bases = s.bias.first.cols;
    const Index sharing_draws = s.draws.task_stride == 0 ? s.x.tasks * n : n;
    const Index width = least(tile, bases);
    phases = s.draws && rounding_pays(sharing_draws, d, bases);
    gram = s.gram && rounding_pays(n, width, 8 * n);  // one rounding serves both operands
    // Stored features are the support's, whose predictions go into a solve.
    predicted.wanted = s.predicted && !s.filled && rounding_pays(n, width, s.weights.first.cols);
    predicted.grid = kFeatureGrid * s.scale;
    // With sines, moving all points changes nothing, so far from the origin the terms of these
    // gradients cancel.
    if (s.activation == Activation::kSincos && (s.mean || s.draws_grad)) return;
    gradient.wanted = s.left && s.right && rounding_pays(n, s.right.first.cols, width);
    gradient.balances = true;
    x_grad.wanted = s.x_grad && s.draws && rounding_pays(sharing_draws, width, d);
  }
};

template <class T>
class SweepPlan {
 public:
  const Index tasks, n, d, bases;
  const Index transform;          // the size of a block of structured draws, or 0 for dense ones
  const int per_basis;            // features
  const bool needs_slopes;        // a tile of them beside z
  const bool computes, projects;  // the features, and the phases: false if stored ones serve
  const Index tile, block;        // a tile of z is `block` points by `tile` bases
  const Roundings rounds;
  const Index grain;  // bases are shared out in multiples of this
  int threads = 1;
  Split split;

  SweepPlan(const Sweep<T>& s, int available)
      : tasks(s.x.tasks),
        n(s.x.first.rows),
        d(s.x.first.cols),
        bases(s.bias.first.cols),
        transform(s.signs ? block_size(d) : 0),
        per_basis(features_per_basis(s.activation)),
        needs_slopes(s.activation == Activation::kCos && (s.right || s.slopes)),
        computes(!s.filled || (needs_slopes && !s.slopes)),
        projects(computes && !s.phases_filled),
        tile(least(round_up(bases, kBasisGrain),
                   transform ? most(kWidest, transform) : tile_for(d))),
        block(block_for(n, tile)),
        rounds(s, tile),
        grain(s.phases || s.tiled || rounds.phases ? tile : most(kBasisGrain, transform)),
        shared_(s.draws.task_stride == 0),
        by_point_(s.gram.first.cols + s.predicted.first.cols + s.x_grad.first.cols),
        by_basis_(per_basis * s.projected.first.rows + s.draws_grad.first.rows),
        packed_(transform ? kRounds + 1 : d * (projects + bool(s.x_grad))),
        depth_(16 + (projects + bool(s.x_grad)) * phase_cost() + by_basis_ +
               per_basis * (s.gram.first.cols + s.predicted.first.cols +
                            s.right.first.cols * bool(s.left))) {
    threads = threads_for(double(tasks) * n * bases * depth_, available);
    if (!shared_) split.groups = tasks;  // so that draws are read in the order they are stored
    const Index past_cache = ceil_div(tasks * n * row_bytes(), kCached);
    if (threads == 1 && past_cache == 1) return;
    double best = cost(split);
    const auto consider = [&](Split other, Index term) {
      const double time = cost(other);
      if (time < best && other.parts() <= parts_that_fit<T>(term)) best = time, split = other;
    };
    for (const Index groups : {Index(1), Index(threads), Index(8 * threads), past_cache, tasks}) {
      if (groups > tasks || (!shared_ && groups < tasks)) continue;
      const Index cached = least(n, round_up(ceil_div(past_cache + 1, groups), threads));
      if (!s.gram) consider({groups, cached, 1}, tasks * bases * by_basis_);
      for (Index parts = 1; parts <= 8 * threads; parts += 1 + parts / 4) {
        if (parts <= ceil_div(bases, grain)) consider({groups, 1, parts}, tasks * n * by_point_);
        if (parts <= n && !s.gram) consider({groups, parts, 1}, tasks * bases * by_basis_);
      }
    }
  }

  // The points that a worker keeps rounded from one tile to the next: all of an item's, or none.
  Index kept_points() const {
    const Index points = ceil_div(tasks, split.groups) * ceil_div(n, split.point_parts);
    return bases > tile && points * d * Index(sizeof(T)) <= 2 * kCached ? points : 0;
  }

  Index phase_cost() const { return transform ? 32 : d; }  // in multiply-adds

 private:
  static constexpr Index kWidest = 256;  // tile, unless a block of structured draws is wider

  static constexpr Index kCached = 4 << 20;  // bytes of rows that last from one tile to the next

  // What each tile reads or adds to for one point.
  Index row_bytes() const { return (d * projects + by_point_ + 1) * sizeof(T); }

  // The packed draws of a tile stay in the second-level cache.
  static Index tile_for(Index d) {
    const Index fits = (128 << 10) / (d * sizeof(T)) / kBasisGrain * kBasisGrain;
    return most(kBasisGrain, least(kWidest, fits));
  }

  // And so does the tile of z.
  static Index block_for(Index n, Index tile) {
    const Index fits = 128 * kWidest / most(tile, kWidest);
    return n <= fits ? n : most(1, least(8, fits / kTileRows)) * kTileRows;
  }

  // The time until the last thread is done, in multiply-adds.
  double cost(Split split) const {
    constexpr double kPack = 6, kAdd = 24, kTile = 8000;  // packing or adding a number; any tile
    constexpr double kLag = 0.2;  // of an item, by which threads finish apart anyway
    const double group = ceil_div(tasks, split.groups), points = ceil_div(n, split.point_parts);
    const double width = least(bases, round_up(ceil_div(bases, split.basis_parts), grain));
    const double rows = group * points * row_bytes();
    const double packing =
        width * (packed_ * (shared_ ? 1 : group) + by_point_ * group) +
        (group * points * d * projects + (rows > kCached ? rows / sizeof(T) : 0)) *
            ceil_div(width, tile);
    const double item =
        group * points * width * depth_ + kPack * packing + kTile * group * ceil_div(width, tile);
    const double terms =
        (split.basis_parts - 1.0) * n * by_point_ + (split.point_parts - 1.0) * bases * by_basis_;
    // Threads that share a task find less of it in their own caches.
    const double sharing = split.groups < threads ? 1.05 : 1;
    return sharing * item * (ceil_div(split.items(), threads) + kLag) +
           kAdd * tasks * terms / threads;
  }

  const bool shared_;
  const Index by_point_, by_basis_;  // numbers in the results, for one point and for one basis
  const Index packed_, depth_;       // numbers packed for one basis; multiply-adds for one phase
};

// Cutting along one axis makes terms to add of the results that are indexed by the other.
template <class T>
struct SweepTerms {
  Buffer<T> shifts;
  Batch<T> shift_total;  // [n, 1]: the gradient of x · mean
  Terms<T> gram, predicted, x_grad, shift_grad, projected, draws_grad, bias_grad;

  SweepTerms(const Sweep<T>& s, const SweepPlan<T>& plan)
      : shifts(s.x_grad && s.mean ? plan.tasks * plan.n : 0),
        shift_total{{shifts.data(), plan.n, 1, 1, 1}, plan.tasks, plan.n},
        gram(s.gram, plan.split.basis_parts),
        predicted(s.predicted, plan.split.basis_parts),
        x_grad(s.x_grad, plan.split.basis_parts),
        shift_grad(shift_total, plan.split.basis_parts),
        projected(s.projected, plan.split.point_parts),
        draws_grad(s.draws_grad, plan.split.point_parts),
        bias_grad(s.bias_grad, plan.split.point_parts) {}

  void add_up(int threads) const {
    const Terms<T>* all[] = {&gram,      &predicted,  &x_grad,   &shift_grad,
                             &projected, &draws_grad, &bias_grad};
    for (const Terms<T>* terms : all) terms->add_up(threads);
  }
};

}  // namespace
}  // namespace fastvrf
