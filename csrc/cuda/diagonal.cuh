// All that happens on a diagonal: ridge and jitter before a factorization, info and logdet after.
// Functions that reduce over the diagonal are called by a whole warp, and all lanes get the result.
#pragma once

#include <cmath>

#include "matrix.cuh"

namespace fastvrf {

template <class Value, class Combine>
DEVICE Value warp_reduce(Value value, Combine combine) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// The sum of term(i) for i < n, in float64 and in a fixed order.
template <class Term>
DEVICE double warp_sum(int n, Term term) {
  double sum = 0;
  for (int i = lane(); i < n; i += kWarp) sum += term(i);
  return warp_reduce(sum, [](double a, double b) { return a + b; });
}

// 0, or the 1-based index of the first NaN on a factor's diagonal.
template <class Diagonal>
DEVICE int first_bad_pivot(int n, Diagonal diagonal) {
  int first = n;
  for (int i = lane(); i < n; i += kWarp) {
    if (isnan(diagonal(i))) first = min(first, i);
  }
  first = warp_reduce(first, [](int a, int b) { return min(a, b); });
  return first < n ? first + 1 : 0;
}

// One task of a System.
template <class T>
struct Task {
  const System<T>& system;
  int64_t index;
  Matrix<T> gram;
  Points points;
  T ridge;

  DEVICE Task(const System<T>& system, int64_t index)
      : system(system),
        index(index),
        gram(of_task(system.gram, index)),
        points{system.n, of_task(system.mask, index)},
        ridge(of_task(system.ridge, index)(0)) {}

  // Entry (i, i) of the matrix to factor, given the gram's. Padding is a row of the identity.
  DEVICE T shifted(int i, T entry, T added) const {
    const T real = points.is_real(i);  // a factor, so that a NaN ridge fails as in the reference
    return (real ? entry : 1) + ridge * real + added * real;
  }

  DEVICE T jitter(int retry) const {
    const double count = warp_sum(points.n, [&](int i) { return points.is_real(i); });
    const double trace =
        warp_sum(points.n, [&](int i) { return points.is_real(i) ? gram(i, i) : 0; });
    double added = system.jitter.first * trace / (count > 0 ? count : 1);
    for (int r = 0; r < retry; ++r) added *= system.jitter.growth;
    return added;
  }

  template <class Diagonal>
  DEVICE void report(int info, T added, Diagonal diagonal) const {
    const double logdet = 2 * warp_sum(points.n, [&](int i) { return log(diagonal(i)); });
    if (lane() != 0) return;
    system.logdet[index] = logdet;
    system.info[index] = info;
    system.added[index] = added;
  }
};

}  // namespace fastvrf
