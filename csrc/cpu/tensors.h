// Reads torch tensors through their Python attributes, so that the module need not link libtorch.
// No pointer reaches a kernel before its device, dtype, rank and every size have been checked.
#pragma once

#include <pybind11/pybind11.h>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include <array>
#include <string>
#include <string_view>
#include <type_traits>

#include "operands.h"

namespace fastvrf {

namespace py = pybind11;

// For large memory that is about to be filled: fresh, its page faults cost a fifth of a pass.
inline void prefer_huge_pages([[maybe_unused]] std::uintptr_t address,
                              [[maybe_unused]] Index bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr std::uintptr_t kHuge = 2 << 20;
  const std::uintptr_t begin = (address + kHuge - 1) & -kHuge, end = (address + bytes) & -kHuge;
  if (begin + kHuge < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

struct Torch {
  py::module_ torch = py::module_::import("torch");
  py::object float32 = torch.attr("float32"), float64 = torch.attr("float64"),
             int32 = torch.attr("int32"), boolean = torch.attr("bool");
  py::object dtype = interned("dtype"), is_cpu = interned("is_cpu"), shape = interned("shape"),
             stride = interned("stride"), data_ptr = interned("data_ptr");

  static const Torch& get() {
    static const Torch* instance = new Torch;  // never freed: Python may be gone by then
    return *instance;
  }

  template <class T>
  bool holds(py::handle tensor) const {
    const py::object& expected = std::is_same_v<T, float>    ? float32
                                 : std::is_same_v<T, double> ? float64
                                 : std::is_same_v<T, bool>   ? boolean
                                                             : int32;
    return py::getattr(tensor, dtype).is(expected);
  }

 private:
  static py::object interned(const char* name) {
    return py::reinterpret_steal<py::object>(PyUnicode_InternFromString(name));
  }
};

// Dimensions are named by letters, and a letter must have one size among all tensors of a call. An
// input that serves all tasks may have a T of 1, or none.
class Reader {
 public:
  enum Flags { kOptional = 1, kDense = 2, kResult = kOptional | kDense, kTransposed = 4 };

  explicit Reader(Index tasks) : tasks_(tasks) {
    require(tasks > 0, "tasks", "must be at least 1");
  }

  template <class T>
  Batch<T> read(const char* name, py::handle tensor, std::string_view dims, int flags = 0) {
    if (!tensor || tensor.is_none()) {
      require(flags & kOptional, name, "is missing");
      return {};
    }
    const Torch& torch = Torch::get();
    require(py::getattr(tensor, torch.is_cpu).ptr() == Py_True, name, "is not on the CPU");
    require(torch.holds<T>(tensor), name, "has the wrong dtype");
    const py::tuple shape = py::getattr(tensor, torch.shape), strides = call(tensor, torch.stride);
    const Index rank = shape.size(), missing = dims.size() - rank;
    require((missing == 0 || missing == 1) && strides.size() == shape.size(), name,
            "has the wrong rank");

    Index size[3] = {1, 1, 1}, stride[3] = {0, 0, 1}, dense = 1;
    for (Index last = dims.size() - 1, step = 0; step < rank; ++step) {
      const Index slot = step == last ? 0 : 2 - step;
      const Index dim = slot && flags & kTransposed ? 1 + step : last - step;
      size[slot] = shape[dim - missing].cast<Index>();
      stride[slot] = size[slot] > 1 ? strides[dim - missing].cast<Index>() : slot ? dense : 0;
      require(!(flags & kDense) || size[slot] == 1 || stride[slot] == dense, name,
              "is not contiguous");
      dense *= size[slot];
      if (slot == 0) break;
      Index& known = sizes_[dims[dim]];
      if (known == 0) known = size[slot];
      require(size[slot] > 0 && size[slot] == known, name, "has the wrong shape");
    }
    require(size[0] == tasks_ || (size[0] == 1 && !(flags & kDense)), name,
            "has the wrong number of tasks");
    const auto address = call(tensor, torch.data_ptr).cast<std::uintptr_t>();
    require(address != 0, name, "has no memory: its storage was freed");
    require(address % sizeof(T) == 0, name, "is not aligned to its element size");
    if (flags & kDense) prefer_huge_pages(address, dense * sizeof(T));
    return {
        {reinterpret_cast<T*>(address), size[1], size[2], stride[1], stride[2]}, tasks_, stride[0]};
  }

  // Fills in the sweep's structured draws, once its points and bias have been read.
  template <class T>
  void read_structure(Sweep<T>& sweep, py::handle signs, py::handle lengths) {
    const Index block = block_size(size('d'));
    size('S') = kRounds, size('P') = (size('D') + block - 1) / block * block;
    sweep.signs = read<T>("signs", signs, "TSP");
    sweep.lengths = read<T>("lengths", lengths, "TD");
    require(!sweep.signs.task_stride && !sweep.lengths.task_stride, "signs", "has tasks");
  }

  // And its activation, once its bias has been read.
  template <class T>
  void read_activation(Sweep<T>& sweep, std::string_view name) {
    require(name == "cos" || name == "sincos" || name == "relu", "activation", "is unknown");
    sweep.activation = name == "cos"      ? Activation::kCos
                       : name == "sincos" ? Activation::kSincos
                                          : Activation::kRelu;
    const Index features = features_per_basis(sweep.activation) * size('D');
    require(!size('F') || size('F') == features, "weights", "has the wrong shape");
    size('F') = features;
  }

  Index tasks() const { return tasks_; }
  Index& size(char letter) { return sizes_[letter]; }

  static void require(bool holds, const char* name, const char* otherwise) {
    if (!holds) throw py::value_error(std::string(name) + " " + otherwise);
  }

 private:
  static py::object call(py::handle tensor, py::handle method) {
    PyObject* result = PyObject_CallMethodNoArgs(tensor.ptr(), method.ptr());
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  Index tasks_;
  std::array<Index, 128> sizes_ = {};
};

}  // namespace fastvrf
