// Compiled once for each instruction set, whose name is FASTVRF_ISA.
#include "cholesky_blocked.h"
#include "cholesky_lanes.h"
#include "fast_products.h"
#include "inner.h"
#include "mixture_gradients.h"
#include "radial.h"
#include "radial_gradients.h"
#include "radial_matmul.h"
#include "radial_thin.h"
#include "sweep.h"

namespace fastvrf {
namespace {

template <class T>
void solve(const Solve<T>& s, int threads) {
  const Index tasks = s.y.tasks, n = s.y.first.rows, outputs = s.y.first.cols;
  threads = threads_for(double(tasks) * n * (n + 64) * (n / 6 + outputs + 1), threads);
  constexpr Index kSmall = LaneSolver<T>::kMaxSize;
  if (n <= kSmall && outputs <= kSmall && 2 * tasks >= kLanes<T>) {
    const Index groups = ceil_div(tasks, kLanes<T>), runs = least(groups, 8 * threads);
    parallel_for(runs, threads, [&] {
      return [&, solver = LaneSolver<T>(s)](Index run) mutable {
        const Range range = share(groups, run, runs);
        for (Index group = range.begin; group < range.end; ++group) solver(group);
      };
    });
  } else if (BlockedSolver<T>::sharing_pays(s, threads)) {
    BlockedSolver<T> solver(s, threads);
    for (Index task = 0; task < tasks; ++task) solver(task);
  } else {
    parallel_for(tasks, threads, [&] { return BlockedSolver<T>(s, 1); });
  }
}

template <class T>
void radial(const Radial<T>& r, int threads) {
  if (r.values) return radial_matmul(r, threads);
  if (is_thin(r)) return radial_thin(r, threads);
  r.grad ? radial_gradients(r, threads) : radial_gram(r, threads);
}

#if defined(__AVX512F__)
constexpr Needs kNeeds = Needs::kAvx512;
#elif defined(__AVX2__)
constexpr Needs kNeeds = Needs::kAvx2;
#else
constexpr Needs kNeeds = Needs::kNothing;
#endif

template <class T>
constexpr Routines<T> kRoutines = {sweep<T>, inner<T>,  fast_gram<T>,
                                   solve<T>, radial<T>, mixture<T>};

}  // namespace

#define FASTVRF_QUOTE(name) #name
#define FASTVRF_NAME(name) FASTVRF_QUOTE(name)

// Constant data, so that nothing of an instruction set runs before the processor is known to have
// it.
constinit const Kernels FASTVRF_ISA = {FASTVRF_NAME(FASTVRF_ISA), kNeeds, kVectorBytes,
                                       kRoutines<float>, kRoutines<double>};

}  // namespace fastvrf
