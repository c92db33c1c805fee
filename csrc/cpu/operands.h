// What the module hands to the kernels: checked views of tensors, and one table per instruction
// set.
#pragma once

#include <cstdint>

// Code shared between instruction sets must never be emitted, or the linker could keep a copy that
// this processor cannot run.
#define FASTVRF_INLINE [[gnu::always_inline]] inline

namespace fastvrf {

using Index = std::int64_t;

template <class T>
struct Matrix {
  T* data = nullptr;
  Index rows = 0, cols = 0, row_stride = 0, col_stride = 1;

  FASTVRF_INLINE explicit operator bool() const { return data != nullptr; }
  FASTVRF_INLINE T& operator()(Index i, Index j) const {
    return data[i * row_stride + j * col_stride];
  }
  FASTVRF_INLINE Matrix block(Index i, Index j, Index height, Index width) const {
    return {data ? &(*this)(i, j) : nullptr, height, width, row_stride, col_stride};
  }
  FASTVRF_INLINE Matrix transposed() const { return {data, cols, rows, col_stride, row_stride}; }
};

// One matrix per task. A vector is a matrix of one row, and an absent operand has no data.
template <class T>
struct Batch {
  Matrix<T> first;
  Index tasks = 0, task_stride = 0;

  FASTVRF_INLINE explicit operator bool() const { return first.data != nullptr; }
  FASTVRF_INLINE Matrix<T> operator[](Index task) const {
    Matrix<T> matrix = first;
    if (matrix) matrix.data += task * task_stride;
    return matrix;
  }
  FASTVRF_INLINE Batch transposed() const { return {first.transposed(), tasks, task_stride}; }
};

// Structured draws come in blocks of this many rows: see hadamard.h.
constexpr Index kSmallestBlock = 64, kRounds = 3;
FASTVRF_INLINE Index block_size(Index width) {
  Index size = kSmallestBlock;
  while (size < width) size *= 2;
  return size;
}

// With kSincos, D bases give F = 2 D features: all the cosines, then all the sines. Else F = D.
enum class Activation { kCos, kSincos, kRelu };
FASTVRF_INLINE int features_per_basis(Activation activation) {
  return activation == Activation::kSincos ? 2 : 1;
}

// One pass over z = scale · activation((x ⊙ std) drawsᵀ + x · mean + bias), making whichever
// results are present. Results are dense.
template <class T>
struct Sweep {
  Batch<T> x, draws, bias, mean, std;  // [n, d], [D, d], [1, D], [1, d], [1, d]
  Batch<T> signs, lengths;             // in place of draws: [kRounds, D in whole blocks], [1, D]
  T scale;
  Activation activation;
  bool fast;  // whether float cosines and sines, and products, may be rounded: see fast_products.h
  Batch<T> z, slopes;  // [n, F]; with kCos, z's derivative by the phase, which else follows from z
  bool filled;         // whether z and the slopes are to be read, not written
  Batch<T> phases;     // [n, D]
  bool phases_filled;
  bool tiled;  // whether z and the slopes, like the phases, lie tile after tile, for other sweeps
               // alone

  Batch<T> gram;                // [n, n] = z zᵀ
  Batch<T> weights, predicted;  // [F, C], [n, C] = z weights
  Batch<T> left, projected;     // [n, R], [R, F] = leftᵀ z
  Batch<T> right;               // [F, R]: z's gradient is left rightᵀ, or rightᵀ with no left
  Batch<T> x_grad, mean_grad, std_grad;  // [n, d], [1, d], [1, d]
  Batch<T> draws_grad, bias_grad;        // [d, D], [1, D]
};

// out = z otherᵀ, or z zᵀ with no other, for features that a fast sweep with this scale has stored.
template <class T>
struct FastGram {
  Batch<T> z, other, out;  // [n, F], [m, F], [n, m]
  T scale;
};

// alpha = (gram + ridge I)⁻¹ y. With no gram, the factor is read and alpha is the only result.
template <class T>
struct Solve {
  Batch<T> gram, y, ridge;  // [n, n], [n, C], [1, 1]
  Batch<bool> mask;         // [1, n]
  double jitter;
  Batch<T> alpha, logdet, added, factor;  // [n, C], [1, 1], [1, 1], [n, n]
  Batch<std::int32_t> info;               // [1, 1]
  bool halfway = false;                   // alpha = factor⁻¹ y
};

// gram = profile(‖scales ⊙ τ‖²) · cos(frequencies · τ), for τ = x − x2, or x − x with no x2. With
// a grad, the slopes and turns are read, and the gradients are the results. With values, the one
// result is their product with the gram, which is not stored.
template <class T>
struct Radial {
  int profile;                          // its index in `Profiles`, of profiles.h
  Batch<T> x, x2, scales, frequencies;  // [n, d], [m, d], [1, d], [1, d]
  Batch<T> gram, grad;                  // [n, m]
  Batch<T> slopes, turns;  // [n, m]: the gram's derivatives by the squared distance, and the phase
  Batch<T> x_grad, x2_grad, scales_grad, frequencies_grad;
  Batch<T> values, multiplied;  // [m, C], [n, C] = gram values
};

// The spectral mixture's gram or, with a grad, its gradients.
template <class T>
struct Mixture {
  Batch<T> x, x2, weights, means, variances;  // [n, d], [m, d], [1, Q], [Q, d], [Q, d]
  Batch<T> gram, grad;                        // [n, m]
  Batch<T> x_grad, x2_grad, weights_grad, means_grad, variances_grad;
};

template <class T>
struct Routines {
  void (*sweep)(const Sweep<T>&, int threads);
  void (*inner)(const Batch<T>& a, const Batch<T>& b, const Batch<T>& out, int threads);
  void (*fast_gram)(const FastGram<T>&, int threads);
  void (*solve)(const Solve<T>&, int threads);
  void (*radial)(const Radial<T>&, int threads);
  void (*mixture)(const Mixture<T>&, int threads);
};

// What the kernels ask of the module, from any thread: see host.h and threads.h.
struct Interrupted {};
void poll_signals();  // throws Interrupted if a signal's handler has raised
void count_bytes(Index change);
void run_team(void (*work)(void*), void* data, int threads);  // on at most so many, and waits
int thread_number();

enum class Needs { kNothing, kAvx2, kAvx512 };

struct Kernels {
  const char* name;
  Needs needs;
  int vector_bytes;
  Routines<float> single;
  Routines<double> twice;
};

extern const Kernels baseline, avx2, avx512;

}  // namespace fastvrf
