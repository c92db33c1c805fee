// fastvrf._cuda. Python allocates every tensor, and passes it as an address and strides.
#include <pybind11/pybind11.h>

#include <tuple>

#include "solver.h"

namespace fastvrf {
namespace {

namespace py = pybind11;

using Address = std::uintptr_t;
using Strided = std::tuple<Address, int64_t, int64_t, int64_t>;  // as in Batch
using Stream = std::tuple<int, Address>;                         // as in Queue
using Sizes = std::tuple<int64_t, int, int64_t>;                 // tasks, n, columns

template <class T>
Batch<T> batch(Strided tensor) {
  const auto [address, task_stride, row_stride, column_stride] = tensor;
  return {reinterpret_cast<T*>(address), task_stride, row_stride, column_stride};
}

Queue queue(Stream stream) {
  const auto [device, handle] = stream;
  return {device, reinterpret_cast<void*>(handle)};
}

template <class T>
int resident_limit(Stream stream) {
  return Solver<T>::resident_limit(queue(stream));
}

template <class T>
void solve(Stream stream, Sizes sizes, Strided gram, Strided y, Strided ridge, Strided mask,
           std::tuple<double, double, int> jitter, Strided alpha, Strided factor, Address logdet,
           Address info, Address added) {
  const auto [tasks, n, columns] = sizes;
  const auto [first, growth, retries] = jitter;
  const System<T> system{
      .n = n,
      .gram = batch<T>(gram),
      .ridge = batch<T>(ridge),
      .mask = batch<bool>(mask),
      .jitter = {first, growth, retries},
      .factor = batch<T>(factor),
      .logdet = reinterpret_cast<T*>(logdet),
      .info = reinterpret_cast<int*>(info),
      .added = reinterpret_cast<T*>(added),
  };
  Solver<T>::solve(queue(stream), tasks, system, {columns, batch<T>(y), batch<T>(alpha)});
}

template <class T>
void substitute(Stream stream, Sizes sizes, Strided factor, Strided y, Strided alpha) {
  const auto [tasks, n, columns] = sizes;
  const Sides<T> sides{columns, batch<T>(y), batch<T>(alpha)};
  Solver<T>::substitute(queue(stream), tasks, n, batch<T>(factor), sides);
}

template <class T>
void define(py::module_ module) {
  // A launch blocks while the device's queue is full.
  using Unlocked = py::call_guard<py::gil_scoped_release>;
  module.def("resident_limit", resident_limit<T>, Unlocked());
  module.def("solve", solve<T>, Unlocked());
  module.def("substitute", substitute<T>, Unlocked());
}

}  // namespace
}  // namespace fastvrf

PYBIND11_MODULE(_cuda, module) {
#ifdef FASTVRF_VERSION
  module.attr("__version__") = FASTVRF_VERSION;
#endif
  fastvrf::define<float>(module.def_submodule("float32"));
  fastvrf::define<double>(module.def_submodule("float64"));
}
