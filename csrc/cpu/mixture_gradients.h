// The spectral mixture's gradients. Each component is computed again, and nothing was saved.
#pragma once

#include "mixture.h"

namespace fastvrf {
namespace {

template <class T>
struct MixtureTerms {
  Terms<T> x, x2, weights, means, variances;
};

// Sums run in the lanes for some rows of a strip, and are then added to totals in double.
template <class T>
class MixtureWorker {
  static constexpr int W = kLanes<T>;
  static constexpr Index kRows = 64;

 public:
  MixtureWorker(const Mixture<T>& s, const MixtureTerms<T>& terms, Index parts)
      : s_(s),
        terms_(terms),
        parts_(parts),
        n_(s.x.first.rows),
        points_(n_ + s.x2.first.rows),
        d_(s.x.first.cols),
        components_(s.weights.first.cols),
        parameters_(components_ * (2 * d_ + 1)),
        strip_(s),
        lanes_(parameters_ + 2 * d_),
        totals_(parameters_ + points_ * d_) {
    for (Index k = 0; k < parameters_ + 2 * d_; ++k) lanes_.data()[k] = Vec<T>{};
  }

  // Parts take strips in turn, which evens out a self-gram's triangle.
  void operator()(Index item) {
    const Index task = item / parts_, part = item % parts_;
    for (Index k = 0; k < parameters_ + points_ * d_; ++k) totals_.data()[k] = 0;
    for (Index col = part * W; col < s_.grad.first.cols; col += parts_ * W) {
      strip_.move_to(task, col);
      for (Index start = s_.x2 ? 0 : col; start < n_; start += kRows) {
        for (Index i = start; i < least(start + kRows, n_); ++i) add_row(task, i, col);
        empty_lanes(col);
      }
    }
    deliver(terms_.means.of(task, part), 0, kTurn);
    deliver(terms_.variances.of(task, part), components_ * d_, kDecay);
    deliver(terms_.weights.of(task, part), 2 * components_ * d_, 1);
    deliver(terms_.x.of(task, part), parameters_, 1);
    deliver(terms_.x2.of(task, part), parameters_ + n_ * d_, 1);
  }

 private:
  // Both the lanes and the totals start with the means, the variances and the weights.
  Vec<T>* of_columns() const { return lanes_.data() + parameters_; }
  Vec<T>* of_lags() const { return of_columns() + d_; }
  double* of_point(Index i) const { return totals_.data() + parameters_ + i * d_; }

  // In a self-gram, a pair below the diagonal stands for its mirror image too.
  Vec<T> incoming(Index task, Index i, Index col) const {
    const Matrix<T> grad = s_.grad[task];
    Vec<T> lanes = {};
    for (Index j = col; j < least(col + W, s_.x2 ? grad.cols : i + 1); ++j) {
      lanes[j - col] = grad(i, j) + (s_.x2 || i == j ? 0 : grad(j, i));
    }
    return lanes;
  }

  void add_row(Index task, Index i, Index col) const {
    const Index d = d_;
    const Vec<T> grad = incoming(task, i, col), *lag = strip_.lags(), *ratio = strip_.ratios();
    Vec<T>*const of_lag = of_lags(), *const of_column = of_columns();
    strip_.face(i);
    for (Index q = 0; q < components_; ++q) {
      const Vec<T> of_weight = grad * strip_.template component<true>(q);
      const Vec<T> of_exponent = of_weight * s_.weights[task](0, q);
      const T *frequency = strip_.frequencies(q), *decay = strip_.decays(q);
      Vec<T>*const of_mean = lanes_.data() + q * d, *const of_variance = of_mean + components_ * d;
      lanes_.data()[2 * components_ * d + q] += of_weight;
      for (Index p = 0; p < d; ++p) {
        const Vec<T> tau = lag[p], of_phase = of_exponent * ratio[p], stretched = of_exponent * tau;
        const Vec<T> change = of_phase * frequency[p] + (stretched + stretched) * decay[p];
        of_mean[p] += of_phase * tau;
        of_variance[p] += stretched * tau;
        of_lag[p] += change;
      }
    }
    double* const of_row = of_point(i);
    for (Index p = 0; p < d; ++p) {
      of_row[p] += sum_lanes<T>(of_lag[p]);
      of_column[p] -= of_lag[p];
      of_lag[p] = Vec<T>{};
    }
  }

  void empty_lanes(Index col) const {
    for (Index k = 0; k < parameters_; ++k) totals_.data()[k] += sum_lanes<T>(lanes_.data()[k]);
    for (Index j = col; j < least(col + W, s_.grad.first.cols); ++j) {
      double* const total = of_point(s_.x2 ? n_ + j : j);
      for (Index p = 0; p < d_; ++p) total[p] += of_columns()[p][j - col];
    }
    for (Index k = 0; k < parameters_ + d_; ++k) lanes_.data()[k] = Vec<T>{};
  }

  void deliver(const Matrix<T> result, Index first, double factor) const {
    const double* from = totals_.data() + first;
    for (Index k = 0; k < result.rows * result.cols; ++k) result.data[k] = factor * from[k];
  }

  const Mixture<T>& s_;
  const MixtureTerms<T>& terms_;
  const Index parts_, n_, points_, d_, components_, parameters_;
  Strip<T> strip_;
  const Buffer<Vec<T>> lanes_;
  const Buffer<double> totals_;
};

template <class T>
void mixture(const Mixture<T>& s, int threads) {
  const Index tasks = s.x.tasks, n = s.x.first.rows, m = s.x2 ? s.x2.first.rows : n;
  const Index components = s.weights.first.cols, d = s.x.first.cols;
  threads = threads_for(8. * tasks * n * m * components * d, threads);
  if (!s.grad) return mixture_gram(s, threads);
  const Index parts = least(least(parts_to_balance(tasks, threads), ceil_div(m, kLanes<T>)),
                            parts_that_fit<T>(tasks * (n + m + 2 * components) * d));
  const MixtureTerms<T> terms = {{s.x_grad, parts},
                                 {s.x2_grad, parts},
                                 {s.weights_grad, parts},
                                 {s.means_grad, parts},
                                 {s.variances_grad, parts}};
  parallel_for(tasks * parts, threads, [&] { return MixtureWorker<T>(s, terms, parts); });
  for (const auto* sum : {&terms.x, &terms.x2, &terms.weights, &terms.means, &terms.variances}) {
    sum->add_up(threads);
  }
}

}  // namespace
}  // namespace fastvrf
