// Whole passes of the operators, for problems that need no cutting and no mask.
//
// fastvrf/ops builds the same passes from the same kernels for any problem. Going through Python
// between kernels costs as much as a small problem's arithmetic, so those come here instead.
#pragma once

#include "call.h"

namespace fastvrf {

// Up to this n, a gram stays in the cache beside the tiles of z that are added to it.
constexpr Index kFusedGram = 256;

struct Points {
  const char *name, *dims, *phases, *phase_dims;
};
constexpr Points kSupport = {"x", "Tnd", "x.phases", "TnD"};
constexpr Points kQuery = {"query", "Tmd", "query.phases", "TmD"};

template <class T>
class Passes {
 public:
  Passes(Call<T>& call, double scale, double jitter) : call(call), scale_(scale), jitter_(jitter) {}

  void forward() {
    if (call.given("gram")) return void(solve(call.in("gram", "Tnn")));
    if (call.given("weights")) return predict(call.in("weights", "TDC"));
    Sweep<T> z = features(kSupport);
    const bool fused = call.size('n') <= kFusedGram;
    if (call.wanted("features") || call.given("y") || !fused) z.cos = call.out("features", "TnD");
    if (call.wanted("features")) return call.run(z);
    const Batch<T> gram = call.out("products", "Tnn");
    if (fused) z.gram = gram, z.tiled = true;
    call.run(z);
    if (!fused) call.inner(z.cos, gram);
    if (!call.given("y")) return;
    const Batch<T> weights = project(stored(z), solve(gram));
    call.given("query") ? predict(weights) : deliver("fitted", "TDC", weights);
  }

  void backward() {
    if (call.given("weights")) {
      return deliver("weights", "TDC",
                     pull_back_predictions(call.in("weights", "TDC"), call.wanted("weights")));
    }
    Sweep<T> z = features(kSupport);
    if (call.given("features.grad"))
      return pull_back(z, kSupport, {}, call.in("features.grad", "TnD").transposed());
    z.cos = call.scratch("TnD");
    z.sin = call.scratch("TnD");
    z.tiled = call.given("y");
    if (call.given("y")) return regression_backward(z);
    call.run(z);
    const Batch<T> grad = call.in("products.grad", "Tnn"), both = call.scratch("Tnn");
    each(both, [&](Index t, Index i, Index j) { return grad[t](i, j) + grad[t](j, i); });
    pull_back(stored(z), kSupport, both, z.cos.transposed());
  }

 private:
  // The gradient of z is α (W' − zᵀ β)ᵀ − β Wᵀ.
  void regression_backward(const Sweep<T>& fresh) {
    const Batch<T> alpha = call.in("alpha", "TnC"), weights = project(fresh, alpha);
    const Batch<T> weights_grad =
        call.given("query") ? pull_back_predictions(weights, true) : call.in("fitted.grad", "TDC");
    Sweep<T> z = stored(fresh);
    z.weights = weights_grad;
    z.predicted = call.scratch("TnC");
    call.run(z);
    Solve<T> s = {};
    s.factor = call.in("factor", "Tnn");
    s.y = z.predicted;
    const Batch<T> beta = s.alpha = call.out("y", "TnC");
    call.run(s);

    const Index n = call.size('n'), outputs = call.size('C');
    each(call.out("ridge", "T"), [&](Index t, Index, Index) {
      double sum = 0;
      for (Index i = 0; i < n; ++i) {
        for (Index c = 0; c < outputs; ++c) sum -= alpha[t](i, c) * double(beta[t](i, c));
      }
      return sum;
    });
    if (!wants_points(kSupport)) return;
    call.size('R') = 2 * outputs;
    const Batch<T> left = call.scratch("TnR"), right = call.scratch("TRD");
    const Batch<T> projected = project(stored(fresh), beta);
    each(left, [&](Index t, Index i, Index c) {
      return c < outputs ? alpha[t](i, c) : -beta[t](i, c - outputs);
    });
    each(right, [&](Index t, Index c, Index k) {
      return c < outputs ? weights_grad[t](k, c) - projected[t](k, c) : weights[t](k, c - outputs);
    });
    pull_back(stored(fresh), kSupport, left, right.transposed());
  }

  Batch<T> solve(const Batch<T>& gram) {
    Solve<T> s = {};
    s.gram = gram;
    s.y = call.in("y", "TnC");
    s.ridge = call.in("ridge", "T");
    s.jitter = jitter_;
    s.alpha = call.out("alpha", "TnC");
    s.logdet = call.out("logdet", "T");
    s.added = call.out("jitter", "T");
    s.info = call.template total<std::int32_t>("info", "T");
    if (call.wanted("factor")) s.factor = call.out("factor", "Tnn");
    call.run(s);
    return s.alpha;
  }

  void predict(const Batch<T>& weights) {
    Sweep<T> z = features(kQuery);
    z.weights = weights;
    z.predicted = call.out("predictions", "TmC");
    call.run(z);
  }

  Batch<T> project(Sweep<T> z, const Batch<T>& values) {
    z.left = values;
    z.projected = call.scratch("TCD");
    call.run(z);
    return z.projected.transposed();
  }

  // Returns the gradient of the weights, if asked.
  Batch<T> pull_back_predictions(const Batch<T>& weights, bool project) {
    Sweep<T> z = features(kQuery);
    const Batch<T> grad = call.in("predictions.grad", "TmC");
    if (project) z.projected = call.scratch("TCD");
    pull_back(z, kQuery, grad, weights);
    return z.projected.transposed();
  }

  void pull_back(Sweep<T> z, const Points& points, const Batch<T>& left, const Batch<T>& right) {
    z.left = left;
    if (!wants_points(points)) return call.run(z);
    z.right = right;
    z.x_grad = call.out(points.name, points.dims);
    if (!z.mean) return call.run(z);
    z.mean_grad = call.scratch("Td");
    z.std_grad = call.scratch("Td");
    call.run(z);
    deliver("mean", "Td", z.mean_grad, pulled_back_);
    deliver("std", "Td", z.std_grad, pulled_back_);
    pulled_back_ = true;
  }

  Sweep<T> features(const Points& points) {
    Sweep<T> z = {};
    z.x = call.in(points.name, points.dims);
    if (!call.given("signs")) z.draws = call.in("omega", "TDd");
    z.bias = call.in("bias", "TD");
    if (!z.draws) call.read_structure(z);
    if (call.given("mean")) z.mean = call.in("mean", "Td"), z.std = call.in("std", "Td");
    z.scale = scale_;
    z.phases_filled = call.given(points.phases);
    if (z.phases_filled) z.phases = call.in(points.phases, points.phase_dims, Reader::kDense);
    if (call.wanted(points.phases)) z.phases = call.total(points.phases, points.phase_dims);
    return z;
  }

  // The same features, to be read from where an earlier sweep left them.
  static Sweep<T> stored(Sweep<T> z) {
    z.gram = {};
    z.filled = true;
    return z;
  }

  bool wants_points(const Points& points) const {
    return call.wanted(points.name) || call.wanted("mean") || call.wanted("std");
  }

  // Copies or adds to a total, if it is wanted.
  void deliver(const char* name, const char* dims, const Batch<T>& part, bool add = false) {
    if (!call.wanted(name)) return;
    const Batch<T> total = call.total(name, dims);
    each(total,
         [&](Index t, Index i, Index j) { return part[t](i, j) + (add ? total[t](i, j) : 0); });
  }

  Call<T>& call;
  const double scale_, jitter_;
  bool pulled_back_ = false;  // whether mean and std already hold the queries' share
};

}  // namespace fastvrf
