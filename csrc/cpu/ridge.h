// What both solvers share: the mask, the jitter schedule and each task's report.
#pragma once

#include "memory.h"

namespace fastvrf {
namespace {

constexpr int kJitterRetries = 5;
constexpr double kJitterGrowth = 10;

template <class T>
constexpr T kNan = T(__builtin_nan(""));
template <class T>
constexpr T kInfinity = T(__builtin_inf());

template <class T>
bool is_real(const Solve<T>& s, Index task, Index i) {
  return !s.mask || s.mask[task](0, i);
}

// What a failed task adds to its diagonal on retry 0, 1, ...
template <class T>
T jitter_for(const Solve<T>& s, Index task, int retry) {
  double sum = 0;
  Index count = 0;
  for (Index i = 0; i < s.gram.first.rows; ++i) {
    if (is_real(s, task, i)) sum += s.gram[task](i, i), ++count;
  }
  double added = s.jitter * sum / most(1, count);
  while (retry-- > 0) added *= kJitterGrowth;
  return added;
}

// `diagonal` is the factor's, as a row.
template <class T>
void report(const Solve<T>& s, Index task, Index info, T added, const Matrix<T>& diagonal) {
  s.info[task](0, 0) = info;
  s.added[task](0, 0) = added;
  if (info) {
    s.logdet[task](0, 0) = kNan<T>;
    fill(s.alpha[task], kNan<T>);
    if (s.factor) fill(s.factor[task], kNan<T>);
    return;
  }
  double sum = 0, product = 1;  // a logarithm only when the product nears the end of its range
  for (Index i = 0; i < diagonal.cols; ++i) {
    product *= diagonal(0, i);
    if (product < 1e-100 || product > 1e100) sum += __builtin_log(product), product = 1;
  }
  s.logdet[task](0, 0) = 2 * (sum + __builtin_log(product));
}

}  // namespace
}  // namespace fastvrf
