// The solver as module.cpp sees it: plain structs, and no CUDA header.
#pragma once

#include <cstdint>

namespace fastvrf {

using std::int64_t;

// One matrix per task, with any strides. A vector is a matrix of one column.
template <class T>
struct Batch {
  T* data;  // null for an argument that was left out
  int64_t task_stride, row_stride, column_stride;

  // The corner of each matrix that starts at (row, column).
  Batch from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, task_stride, row_stride,
            column_stride};
  }
  Batch transposed() const { return {data, task_stride, column_stride, row_stride}; }
};

// Retry r of a failed task adds first · growthʳ times its mean diagonal.
struct Jitter {
  double first, growth;
  int retries;
};

// gram + ridge I, and where its factorization goes. fastvrf/_cholesky.py defines each of these.
template <class T>
struct System {
  int n;
  Batch<T> gram;     // [tasks, n, n]
  Batch<T> ridge;    // [tasks]
  Batch<bool> mask;  // [tasks, n], optional
  Jitter jitter;
  Batch<T> factor;  // [tasks, n, n], optional up to resident_limit
  T* logdet;        // [tasks]
  int* info;        // [tasks]
  T* added;         // [tasks], the jitter that was used
};

// Right-hand sides and their solutions, [tasks, n, columns]. They may be the same memory.
template <class T>
struct Sides {
  int64_t columns;
  Batch<T> y, alpha;
};

struct Queue {
  int device;
  void* stream;
};

// Each function makes the queue's device current, and throws std::runtime_error if CUDA fails.
// None allocates, waits for the device or reads from it.
template <class T>
struct Solver {
  // The largest n that is solved in shared memory. Throws if there is no code for this device.
  static int resident_limit(Queue queue);
  static void solve(Queue queue, int64_t tasks, System<T> system, Sides<T> sides);
  static void substitute(Queue queue, int64_t tasks, int n, Batch<T> factor, Sides<T> sides);
};

}  // namespace fastvrf
