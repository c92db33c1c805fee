// A kernel's call as bytes. Both machines are little-endian with 64-bit pointers, so a call's
// structure crosses as it is, followed by the memory of each of its operands.
#pragma once

#include <sys/socket.h>

#include <stdexcept>
#include <tuple>

#include "operands.h"

namespace fastvrf {

template <class T>
struct Inner {
  Batch<T> a, b, out;
};

template <class T>
auto operands(Sweep<T>& s) {
  return std::tie(s.x, s.draws, s.bias, s.mean, s.std, s.signs, s.lengths, s.z, s.slopes, s.phases,
                  s.gram, s.weights, s.predicted, s.left, s.projected, s.right, s.x_grad,
                  s.mean_grad, s.std_grad, s.draws_grad, s.bias_grad);
}
template <class T>
auto operands(Inner<T>& s) {
  return std::tie(s.a, s.b, s.out);
}
template <class T>
auto operands(FastGram<T>& s) {
  return std::tie(s.z, s.other, s.out);
}
template <class T>
auto operands(Solve<T>& s) {
  return std::tie(s.gram, s.y, s.ridge, s.mask, s.alpha, s.logdet, s.added, s.factor, s.info);
}
template <class T>
auto operands(Radial<T>& s) {
  return std::tie(s.x, s.x2, s.scales, s.frequencies, s.gram, s.grad, s.slopes, s.turns, s.x_grad,
                  s.x2_grad, s.scales_grad, s.frequencies_grad, s.values, s.multiplied);
}
template <class T>
auto operands(Mixture<T>& s) {
  return std::tie(s.x, s.x2, s.weights, s.means, s.variances, s.gram, s.grad, s.x_grad, s.x2_grad,
                  s.weights_grad, s.means_grad, s.variances_grad);
}

// Calls visit(data, bytes) for each operand that is present.
template <class Call, class Visit>
void each_operand(Call& call, Visit visit) {
  const auto one = [&](auto& batch) {
    auto& [data, rows, cols, row_stride, col_stride] = batch.first;
    const Index last =
        (batch.tasks - 1) * batch.task_stride + (rows - 1) * row_stride + (cols - 1) * col_stride;
    if (data) visit(data, (last + 1) * sizeof *data);
  };
  std::apply([&](auto&... batches) { (one(batches), ...); }, operands(call));
}

enum Routine { kSweep, kInner, kFastGram, kSolve, kRadial, kMixture };

struct Header {
  int routine, element_bytes, threads;
};

inline void put(int socket, const void* data, Index bytes) {
  if (send(socket, data, bytes, MSG_NOSIGNAL) != bytes) throw std::runtime_error("cannot send");
}

inline void get(int socket, void* data, Index bytes) {
  if (recv(socket, data, bytes, MSG_WAITALL) != bytes) throw std::runtime_error("cannot receive");
}

}  // namespace fastvrf
