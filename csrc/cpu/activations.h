// From a tile of phases to its features, and from their gradient back to that of the phases.
//
// A phase is product + shifts (one for each row, if any) + bias. Tiles are scratch, with rows
// padded to whole vectors.
#pragma once

#include "trig.h"

namespace fastvrf {
namespace {

template <class T, bool Fast>
auto cosines_for(Activation activation, bool slopes) {
  if (activation == Activation::kSincos) return cosines<Beside::kSine, T, Fast>;
  return slopes ? cosines<Beside::kSlope, T, Fast> : cosines<Beside::kNothing, T, Fast>;
}

// `second` gets the sines of kSincos and, if they are wanted, the slopes of kCos.
template <class T>
void activate(Activation activation, bool fast, bool slopes, const Matrix<T> product,
              const T* shifts, const T* bias, T scale, const Matrix<T> first,
              const Matrix<T> second) {
  if (activation != Activation::kRelu) {
    const auto routine = fast ? cosines_for<T, kCanRound<T>>(activation, slopes)
                              : cosines_for<T, false>(activation, slopes);
    return routine(product, shifts, bias, scale, first, second);
  }
  for (Index i = 0; i < product.rows; ++i) {
    const T shift = shifts ? shifts[i] : 0;
    for (Index j = 0; j < product.cols; j += kLanes<T>) {
      const Vec<T> phase = load(&product(i, j)) + shift + load(bias + j);
      store(&first(i, j), scale * (phase < 0 ? 0 : phase));  // NaN stays
    }
  }
}

// One row of `grad` becomes the phases' gradient, whose sum is returned. `first` and `second` are
// rows of what `activate` made, and `sine_grad` is the gradient of the sines.
template <class T>
T pull_back_activation(Activation activation, Index cols, T scale, const T* first, const T* second,
                       const T* sine_grad, T* grad) {
  const auto each = [&](auto of_phase) {
    Vec<T> sum = {};
    for (Index j = 0; j < cols; j += kLanes<T>) {
      const Vec<T> value = of_phase(j, load(grad + j));
      store(grad + j, value);
      sum += value;
    }
    return sum_lanes<T>(sum);
  };
  if (activation == Activation::kCos) {
    return each([&](Index j, Vec<T> g) { return g * load(second + j); });
  }
  if (activation == Activation::kRelu) {
    return each([&](Index j, Vec<T> g) { return load(first + j) == 0 ? 0 : g * scale; });
  }
  return each([&](Index j, Vec<T> g) {
    return load(sine_grad + j) * load(first + j) - g * load(second + j);
  });
}

// The phases of `activate`, to the last bit, for a later pass to start from.
template <class T>
void add_up_phases(const Matrix<T> product, const T* shifts, const T* bias,
                   const Matrix<T> phases) {
  for (Index i = 0; i < product.rows; ++i) {
    const T shift = shifts ? shifts[i] : 0, *from = &product(i, 0);
    T* to = &phases(i, 0);
    for (Index j = 0; j < product.cols; ++j) to[j] = from[j] + shift + bias[j];
  }
}

}  // namespace
}  // namespace fastvrf
