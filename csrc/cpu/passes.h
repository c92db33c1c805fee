// Whole passes of the operators, for problems that need no cutting.
//
// fastvrf/ops builds the same passes from the same kernels for any problem. Going through Python
// between kernels costs as much as a small problem's arithmetic, so those come here instead.
#pragma once

#include "call.h"

namespace fastvrf {

// Up to this n, a gram stays in the cache beside the tiles of z that are added to it.
constexpr Index kFusedGram = 256;
// From this C on, a product that writes whole rows of the weights beats one that is transposed.
constexpr Index kWideWeights = 8;

struct Points {
  const char *name, *dims, *feature_dims, *phases, *phase_dims;
};
constexpr Points kSupport = {"x", "Tnd", "TnF", "x.phases", "TnD"};
constexpr Points kOthers = {"x2", "Tmd", "TmF", "x2.phases", "TmD"};
constexpr Points kQuery = {"query", "Tmd", "TmF", "query.phases", "TmD"};

template <class T>
class Passes {
 public:
  Passes(Call<T>& call, double scale, std::string_view activation, bool fast, double jitter)
      : call(call),
        scale_(scale),
        jitter_(jitter),
        activation_(activation),
        fast_(fast),
        mask_(call.template in<bool>("mask", "Tn", Reader::kOptional)) {}

  void forward() {
    if (call.given("gram")) return void(solve(call.in("gram", "Tnn")));
    if (call.given("weights")) return predict(call.in("weights", "TFC"));
    if (call.given("x2")) {
      const Batch<T> z = dense(kSupport, false).z, other = dense(kOthers, false).z;
      return stored_gram(z, other, call.total("products", "Tnm"));
    }
    Sweep<T> s = features(kSupport);
    if (call.given("y") && call.size('F') < call.size('n')) return primal_forward(s);
    const bool fused = call.size('n') <= kFusedGram;
    if (call.wanted("features") || call.given("y") || !fused) s.z = call.out("features", "TnF");
    if (call.wanted("features")) return call.run(s);
    // A fit that returns wide weights writes them where they belong.
    const bool wide = call.wanted("fitted") && call.in("y", "TnC").first.cols >= kWideWeights;
    const Batch<T> gram = call.out("products", "Tnn");
    if (fused) s.gram = gram, s.tiled = !wide;
    call.run(s);
    if (!fused) stored_gram(s.z, {}, gram);
    if (!call.given("y")) return;
    const Batch<T> alpha = solve(gram);
    if (wide)
      return void(call.inner(s.z.transposed(), alpha.transposed(), call.total("fitted", "TFC")));
    const Batch<T> weights = project(stored(s), alpha);
    call.given("query") ? predict(weights) : deliver("fitted", "TFC", weights);
  }

  void backward() {
    if (call.given("gram")) return solve_backward();
    if (call.given("weights")) return predict_backward();
    if (call.given("y")) return regression_backward();
    if (call.given("products.grad")) return call.given("x2") ? cross_backward() : gram_backward();
    const Sweep<T> s = features(kSupport);
    pull_back(s, kSupport, {}, call.in("features.grad", "TnF").transposed());
  }

 private:
  void stored_gram(const Batch<T>& z, const Batch<T>& other, const Batch<T>& out) const {
    fast_ ? call.run(FastGram<T>{z, other, out, T(scale_)}) : void(call.inner(z, other, out));
  }

  // W = (zᵀ z + ridge I)⁻¹ zᵀ y.
  void primal_forward(Sweep<T> s) {
    s.z = call.scratch("TnF");
    call.run(s);
    const Batch<T> columns = real_rows(s.z, "TnF").transposed();
    const Batch<T> y = real_rows(call.in("y", "TnC"), "TnC");
    const Batch<T> weights = solve(call.inner(columns, {}, call.scratch("TFF")),
                                   call.inner(columns, y.transposed(), call.scratch("TFC")), {});
    call.given("query") ? predict(weights) : deliver("fitted", "TFC", weights);
  }

  // With β the gradient of y, that of the gram is the symmetric part of −β αᵀ.
  void solve_backward() {
    const Batch<T> alpha = call.in("alpha", "TnC");
    const Batch<T> beta = pull_back_solve(alpha, call.in("alpha.grad", "TnC"));
    if (!call.wanted("gram")) return;
    const Batch<T> half = call.inner(beta, alpha, call.scratch("Tnn"));
    each(call.total("gram", "Tnn"),
         [&](Index t, Index i, Index j) { return -(half[t](i, j) + half[t](j, i)) / 2; });
  }

  void predict_backward() {
    const Batch<T> weights = call.in("weights", "TFC"), grad = call.in("predictions.grad", "TmC");
    Sweep<T> s = features(kQuery);
    if (!call.wanted("weights")) return pull_back(s, kQuery, grad, weights);
    const bool in_place =
        call.size('C') >= kWideWeights && grad.first.col_stride == 1 && grad.first.row_stride > 0;
    s.projected = in_place ? call.total("weights", "TFC").transposed() : call.scratch("TCF");
    pull_back(s, kQuery, grad, weights);
    if (!in_place) deliver("weights", "TFC", s.projected.transposed());
  }

  void gram_backward() {
    const Sweep<T> s = dense(kSupport, true);
    const Batch<T> grad = call.in("products.grad", "Tnn"), both = call.scratch("Tnn");
    each(both, [&](Index t, Index i, Index j) { return grad[t](i, j) + grad[t](j, i); });
    pull_back(s, kSupport, both, s.z.transposed());
  }

  void cross_backward() {
    const Sweep<T> s = dense(kSupport, wants(kSupport)), other = dense(kOthers, wants(kOthers));
    const Batch<T> grad = call.in("products.grad", "Tnm");
    pull_back(s, kSupport, grad, other.z.transposed());
    pull_back(other, kOthers, grad.transposed(), s.z.transposed());
  }

  // The gradient of z is α (W' − zᵀ β)ᵀ − β Wᵀ.
  void regression_backward() {
    const Batch<T> alpha = call.in("alpha", "TnC");
    const Index n = call.size('n'), outputs = call.size('C');
    const bool onwards = wants(kSupport) || call.wanted("y") || call.wanted("ridge");
    const bool by_pairs = outputs > n;
    Sweep<T> s = features(kSupport);
    if (onwards) keep(s, kSupport, wants(kSupport));
    s.tiled = !by_pairs;
    Batch<T> weights;
    if (call.given("query") || !by_pairs) {
      weights = project(s, alpha);
    } else {
      call.run(s);
    }
    s = stored(s);
    const Batch<T> weights_grad = call.given("query") ? pull_back_predictions(weights, onwards)
                                                      : call.in("fitted.grad", "TFC");
    if (!onwards) return;
    const Batch<T> beta = pull_back_solve(alpha, times_features(s, weights_grad));
    if (!wants(kSupport)) return;
    if (by_pairs) return pull_back_by_pairs(s, alpha, beta, weights_grad);
    call.size('R') = 2 * outputs;
    const Batch<T> left = call.scratch("TnR"), right = call.scratch("TRF");
    const Batch<T> projected = project(s, beta);
    each(left, [&](Index t, Index i, Index c) {
      return c < outputs ? alpha[t](i, c) : -beta[t](i, c - outputs);
    });
    each(right, [&](Index t, Index c, Index k) {
      return c < outputs ? weights_grad[t](k, c) - projected[t](k, c) : weights[t](k, c - outputs);
    });
    pull_back(s, kSupport, left, right.transposed());
  }

  // With more outputs than points, the same gradient is cheaper as α W'ᵀ − (α βᵀ + β αᵀ) z.
  void pull_back_by_pairs(const Sweep<T>& s, const Batch<T>& alpha, const Batch<T>& beta,
                          const Batch<T>& weights_grad) {
    const Batch<T> half = call.inner(alpha, beta, call.scratch("Tnn")), both = call.scratch("Tnn");
    each(both, [&](Index t, Index i, Index j) { return half[t](i, j) + half[t](j, i); });
    const Batch<T> grad = call.inner(alpha, weights_grad, call.scratch("TnF"));
    const Batch<T> less = call.inner(both, s.z.transposed(), call.scratch("TnF"));
    each(grad, [&](Index t, Index i, Index k) { return grad[t](i, k) - less[t](i, k); });
    pull_back(s, kSupport, {}, grad.transposed());
  }

  Batch<T> times_features(Sweep<T> support, const Batch<T>& weights) {
    support.weights = weights;
    support.predicted = call.scratch("TnC");
    call.run(support);
    return support.predicted;
  }

  // Gives the gradients of y and the ridge, and returns the first, β.
  Batch<T> pull_back_solve(const Batch<T>& alpha, const Batch<T>& alpha_grad) {
    Solve<T> solve = {};
    solve.factor = call.in("factor", "Tnn");
    solve.y = alpha_grad;
    solve.mask = mask_;
    const Batch<T> beta = solve.alpha = call.out("y", "TnC");
    call.run(solve);
    if (!call.wanted("ridge")) return beta;
    each(call.total("ridge", "T"), [&](Index t, Index, Index) {
      double sum = 0;
      for (Index i = 0; i < alpha.first.rows; ++i) {
        for (Index c = 0; c < alpha.first.cols; ++c) sum -= alpha[t](i, c) * double(beta[t](i, c));
      }
      return sum;
    });
    return beta;
  }

  Batch<T> solve(const Batch<T>& gram) { return solve(gram, call.in("y", "TnC"), mask_); }

  Batch<T> solve(const Batch<T>& gram, const Batch<T>& y, const Batch<bool>& mask) {
    call.size('k') = y.first.rows;
    Solve<T> s = {};
    s.gram = gram;
    s.y = y;
    s.ridge = call.in("ridge", "T");
    s.mask = mask;
    s.jitter = jitter_;
    s.alpha = call.out("alpha", "TkC");
    s.logdet = call.out("logdet", "T");
    s.added = call.out("jitter", "T");
    s.info = call.template total<std::int32_t>("info", "T");
    if (call.wanted("factor")) s.factor = call.out("factor", "Tkk");
    call.run(s);
    return s.alpha;
  }

  void predict(const Batch<T>& weights) {
    Sweep<T> s = features(kQuery);
    s.weights = weights;
    s.predicted = call.out("predictions", "TmC");
    call.run(s);
  }

  Batch<T> project(Sweep<T> s, const Batch<T>& values) {
    s.left = values;
    s.projected = call.scratch("TCF");
    call.run(s);
    return s.projected.transposed();
  }

  // Returns the gradient of the weights, if asked.
  Batch<T> pull_back_predictions(const Batch<T>& weights, bool project) {
    Sweep<T> s = features(kQuery);
    const Batch<T> grad = call.in("predictions.grad", "TmC");
    if (project) s.projected = call.scratch("TCF");
    pull_back(s, kQuery, grad, weights);
    return s.projected.transposed();
  }

  // Both sets of points have a share in the gradients of the bases. The first is written in place.
  void pull_back(Sweep<T> s, const Points& points, const Batch<T>& left, const Batch<T>& right) {
    s.left = left;
    if (!wants(points)) return s.projected ? call.run(s) : void();
    s.right = right;
    std::vector<std::pair<Batch<T>, Batch<T>>> later;
    const auto share = [&](const char* name, const char* dims, const char* stored, int flags = 0) {
      if (!call.wanted(name)) return call.scratch(stored);
      const Batch<T> total = call.total(name, dims, flags);
      return pulled_back_ ? later.emplace_back(total, call.scratch(stored)).second : total;
    };
    if (wants_points(points)) s.x_grad = call.out(points.name, points.dims);
    if (s.x_grad && s.mean)
      s.mean_grad = share("mean", "Td", "Td"), s.std_grad = share("std", "Td", "Td");
    if (call.wanted("bias")) s.bias_grad = share("bias", "TD", "TD");
    if (call.wanted("omega")) s.draws_grad = share("omega", "TDd", "TdD", Reader::kTransposed);
    call.run(s);
    for (const auto& sum : later) {
      each(sum.first,
           [&](Index t, Index i, Index j) { return sum.first[t](i, j) + sum.second[t](i, j); });
    }
    pulled_back_ = true;
  }

  Sweep<T> features(const Points& points) {
    Sweep<T> s = {};
    s.x = call.in(points.name, points.dims);
    if (&points == &kSupport) s.x = real_rows(s.x, "Tnd");
    if (!call.given("signs")) s.draws = call.in("omega", "TDd");
    s.bias = call.in("bias", "TD");
    if (!s.draws) call.read_structure(s);
    if (call.given("mean")) s.mean = call.in("mean", "Td"), s.std = call.in("std", "Td");
    s.scale = scale_;
    s.fast = fast_;
    call.read_activation(s, activation_);
    s.phases_filled = call.given(points.phases);
    if (s.phases_filled) s.phases = call.in(points.phases, points.phase_dims, Reader::kDense);
    if (call.wanted(points.phases)) s.phases = call.total(points.phases, points.phase_dims);
    return s;
  }

  // Zeros for the masked points, whatever they held.
  Batch<T> real_rows(const Batch<T>& x, const char* dims) {
    if (!mask_) return x;
    const Batch<T> real = call.scratch(dims);
    const Index d = x.first.cols;
    for (Index t = 0; t < x.tasks; ++t) {
      for (Index i = 0; i < x.first.rows; ++i) {
        T* row = &real[t](i, 0);
        const Matrix<T> from = x[t].block(i, 0, 1, d);
        const bool is_real = mask_[t](0, i);
        for (Index j = 0; j < d; ++j) row[j] = is_real ? from(0, j) : 0;
      }
    }
    return real;
  }

  // Gives the sweep room to keep z, and what `pull_back` would need.
  void keep(Sweep<T>& s, const Points& points, bool to_pull_back) {
    s.z = call.scratch(points.feature_dims);
    if (to_pull_back && s.activation == Activation::kCos)
      s.slopes = call.scratch(points.phase_dims);
  }

  Sweep<T> dense(const Points& points, bool to_pull_back) {
    Sweep<T> s = features(points);
    keep(s, points, to_pull_back);
    call.run(s);
    return stored(s);
  }

  // The same features, to be read from where an earlier sweep left them.
  static Sweep<T> stored(Sweep<T> s) {
    s.gram = {};
    s.filled = true;
    return s;
  }

  bool wants_points(const Points& points) const {
    return call.wanted(points.name) || call.wanted("mean") || call.wanted("std");
  }

  // Whether any gradient passes through z(points).
  bool wants(const Points& points) const {
    return wants_points(points) || call.wanted("omega") || call.wanted("bias");
  }

  // Copies to a total, if it is wanted.
  void deliver(const char* name, const char* dims, const Batch<T>& part) {
    if (!call.wanted(name)) return;
    each(call.total(name, dims), [&](Index t, Index i, Index j) { return part[t](i, j); });
  }

  Call<T>& call;
  const double scale_, jitter_;
  const std::string_view activation_;
  const bool fast_;
  const Batch<bool> mask_;
  bool pulled_back_ = false;  // whether the gradients of the bases already hold a share
};

}  // namespace fastvrf
