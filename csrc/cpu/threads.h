// Torch's own OpenMP threads. A runtime that the module linked could be a second one, whose pool
// would compete with torch's, so torch's is called by the interface that GCC's, LLVM's and Intel's
// all have.
#pragma once

#include <dlfcn.h>
#include <pybind11/pybind11.h>

#include <string>

#include "operands.h"

namespace fastvrf {

struct OpenMp {
  void (*parallel)(void (*work)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number)() = nullptr;

  // Looks where the loader looked for torch: a preloaded runtime comes first, except on macOS.
  static OpenMp of_torch() {
    const auto path = pybind11::module_::import("torch._C").attr("__file__").cast<std::string>();
    void* torch = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
#if !defined(__APPLE__)
    if (const OpenMp global = within(RTLD_DEFAULT)) return global;
#endif
    return torch ? within(torch) : OpenMp{};
  }

  explicit operator bool() const { return parallel && thread_number; }

 private:
  static OpenMp within(void* scope) {
    return {reinterpret_cast<decltype(parallel)>(dlsym(scope, "GOMP_parallel")),
            reinterpret_cast<decltype(thread_number)>(dlsym(scope, "omp_get_thread_num"))};
  }
};

inline OpenMp openmp;

void run_team(void (*work)(void*), void* data, int threads) {
  openmp ? openmp.parallel(work, data, threads, 0) : work(data);
}

int thread_number() { return openmp ? openmp.thread_number() : 0; }

}  // namespace fastvrf
