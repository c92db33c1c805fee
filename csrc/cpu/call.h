// One call's tensors by name, its temporaries, and the kernels to run on them.
#pragma once

#include <memory>
#include <vector>

#include "host.h"
#include "tensors.h"

namespace fastvrf {

// Names are those of fastvrf/engine/shapes.py. A total is a result or, in a backward pass, each
// task's gradient of the input of that name.
template <class T>
class Call {
 public:
  Call(const Routines<T>& routines, Index tasks, py::dict tensors, py::dict totals, int threads)
      : routines_(routines),
        reader_(tasks),
        tensors_(tensors),
        totals_(totals),
        threads_(threads) {}
  ~Call() { count_bytes(-bytes_); }

  bool given(const char* name) const { return bool(find(tensors_, name)); }
  bool wanted(const char* name) const { return bool(find(totals_, name)); }
  Index& size(char letter) { return reader_.size(letter); }

  template <class U = T>
  Batch<U> in(const char* name, const char* dims, int flags = 0) {
    return reader_.read<U>(name, find(tensors_, name), dims, flags);
  }

  void read_structure(Sweep<T>& sweep) {
    reader_.read_structure(sweep, find(tensors_, "signs"), find(tensors_, "lengths"));
  }

  void read_activation(Sweep<T>& sweep, std::string_view name) {
    reader_.read_activation(sweep, name);
  }

  template <class U = T>
  Batch<U> total(const char* name, const char* dims, int flags = 0) {
    return reader_.read<U>(name, find(totals_, name), dims, Reader::kDense | flags);
  }

  // The total if it is wanted, and otherwise a temporary.
  Batch<T> out(const char* name, const char* dims) {
    return wanted(name) ? total(name, dims) : scratch(dims);
  }

  Batch<T> scratch(std::string_view dims) {
    const Index cols = dims.size() > 1 ? size(dims.back()) : 1,
                rows = dims.size() > 2 ? size(dims[1]) : 1;
    const double count = double(reader_.tasks()) * rows * cols;
    if (count > 1e15) throw std::bad_alloc();
    T* data = temporaries_.emplace_back(new T[Index(count)]).get();
    bytes_ += Index(count) * sizeof(T);
    count_bytes(Index(count) * sizeof(T));
    prefer_huge_pages(reinterpret_cast<std::uintptr_t>(data), count * sizeof(T));
    return {{data, rows, cols, cols, 1}, reader_.tasks(), rows * cols};
  }

  void run(const Sweep<T>& sweep) const {
    WithoutGil released;
    routines_.sweep(sweep, threads_);
  }

  // out = a bᵀ, or a aᵀ with no b.
  Batch<T> inner(const Batch<T>& a, const Batch<T>& b, const Batch<T>& out) const {
    WithoutGil released;
    routines_.inner(a, b, out, threads_);
    return out;
  }

  void run(const FastGram<T>& gram) const {
    WithoutGil released;
    routines_.fast_gram(gram, threads_);
  }

  void run(const Solve<T>& solve) const {
    WithoutGil released;
    routines_.solve(solve, threads_);
  }

 private:
  static py::handle find(const py::dict& names, const char* name) {
    return PyDict_GetItemString(names.ptr(), name);
  }

  const Routines<T>& routines_;
  Reader reader_;
  const py::dict tensors_, totals_;
  const int threads_;
  std::vector<std::unique_ptr<T[]>> temporaries_;
  Index bytes_ = 0;
};

// to[t](i, j) = value(t, i, j).
template <class T, class Value>
void each(const Batch<T> to, Value value) {
  for (Index t = 0; t < to.tasks; ++t) {
    for (Index i = 0; i < to.first.rows; ++i) {
      for (Index j = 0; j < to.first.cols; ++j) to[t](i, j) = value(t, i, j);
    }
  }
}

}  // namespace fastvrf
