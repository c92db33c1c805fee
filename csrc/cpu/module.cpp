// fastvrf._cpu: checks the operands, releases the GIL and runs one instruction set's kernels.
#include "passes.h"
#include "profiles.h"
#include "threads.h"

namespace fastvrf {
namespace {

using py::handle;
constexpr int kOptional = Reader::kOptional, kDense = Reader::kDense, kResult = Reader::kResult,
              kTransposed = Reader::kTransposed;

bool can_run(const Kernels& kernels) {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (kernels.needs == Needs::kAvx2) return avx2;
  if (kernels.needs == Needs::kAvx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  }
#endif
  return true;
}

// Whether 16-bit integers multiply faster than floats. With AVX-512 that takes VNNI.
bool has_integer_products([[maybe_unused]] const Kernels& kernels) {
#if defined(__x86_64__)
  return kernels.needs != Needs::kAvx512 || __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

bool checked_fast(const Kernels& kernels, bool fast) {
  Reader::require(!fast || has_integer_products(kernels), "fast", "needs integer products");
  return fast;
}

// Calls body(routines) with those for the dtype of `lead`.
template <class Body>
void dispatch(const Kernels& kernels, handle lead, int threads, Body body) {
  Reader::require(threads >= 1, "threads", "must be at least 1");
  Torch::get().holds<double>(lead) ? body(kernels.twice) : body(kernels.single);
}

void sweep(const Kernels& kernels, Index tasks, handle x, handle draws, handle bias, handle mean,
           handle std, double scale, std::string_view activation, bool fast, handle z,
           handle slopes, bool filled, py::dict rest, int threads) {
  dispatch(kernels, x, threads, [&]<class T>(const Routines<T>& routines) {
    Reader in(tasks);
    const auto named = [&](const char* name, const char* dims, int flags) -> Batch<T> {
      if (rest.empty()) return {};
      return in.read<T>(name, PyDict_GetItemString(rest.ptr(), name), dims, flags);
    };
    Sweep<T> s = {};
    s.x = in.read<T>("x", x, "Tnd");
    const bool structured = !rest.empty() && rest.contains("signs");
    if (!structured) s.draws = in.read<T>("draws", draws, "TDd");
    s.bias = in.read<T>("bias", bias, "TD");
    if (structured)
      in.read_structure(s, rest["signs"], PyDict_GetItemString(rest.ptr(), "lengths"));
    s.mean = in.read<T>("mean", mean, "Td", kOptional);
    s.std = in.read<T>("std", std, "Td", s.mean ? 0 : kOptional);
    s.scale = scale;
    in.read_activation(s, activation);
    s.fast = checked_fast(kernels, fast);
    s.z = in.read<T>("z", z, "TnF", filled ? kDense : kResult);
    s.slopes = in.read<T>("slopes", slopes, "TnD", kResult);
    s.filled = filled;
    s.gram = named("gram", "Tnn", kResult);
    s.predicted = named("predicted", "TnC", kResult);
    s.weights = named("weights", "TFC", s.predicted ? 0 : kOptional);
    s.projected = named("projected", "TFR", kResult | kTransposed);
    s.left = named("left", "TnR", s.projected ? 0 : kOptional);
    s.x_grad = named("x_grad", "Tnd", kResult);
    s.mean_grad = named("mean_grad", "Td", s.x_grad && s.mean ? kDense : kResult);
    s.std_grad = named("std_grad", "Td", s.x_grad && s.mean ? kDense : kResult);
    s.draws_grad = named("draws_grad", "TDd", kResult | kTransposed);
    s.bias_grad = named("bias_grad", "TD", s.draws_grad ? kDense : kResult);
    const bool backward = s.x_grad || s.bias_grad;
    s.right = named("right", s.left ? "TFR" : "TFn", backward ? 0 : kOptional);
    WithoutGil released;
    routines.sweep(s, threads);
  });
}

void inner(const Kernels& kernels, Index tasks, handle a, handle b, handle out, int threads) {
  dispatch(kernels, a, threads, [&]<class T>(const Routines<T>& routines) {
    Reader in(tasks);
    const Batch<T> left = in.read<T>("a", a, "Tnk"), right = in.read<T>("b", b, "Tmk", kOptional);
    const Batch<T> products = in.read<T>("out", out, right ? "Tnm" : "Tnn", kDense);
    WithoutGil released;
    routines.inner(left, right, products, threads);
  });
}

void fast_gram(const Kernels& kernels, Index tasks, handle z, handle other, handle out,
               double scale, int threads) {
  checked_fast(kernels, true);
  dispatch(kernels, z, threads, [&]<class T>(const Routines<T>& routines) {
    Reader in(tasks);
    FastGram<T> gram = {in.read<T>("z", z, "TnF"), in.read<T>("other", other, "TmF", kOptional)};
    gram.out = in.read<T>("out", out, gram.other ? "Tnm" : "Tnn", kDense);
    gram.scale = scale;
    WithoutGil released;
    routines.fast_gram(gram, threads);
  });
}

void solve(const Kernels& kernels, Index tasks, handle gram, handle y, handle ridge, handle mask,
           double jitter, handle alpha, handle logdet, handle info, handle added, handle factor,
           int threads) {
  dispatch(kernels, y, threads, [&]<class T>(const Routines<T>& routines) {
    Reader in(tasks);
    Solve<T> s;
    s.gram = in.read<T>("gram", gram, "Tnn");
    s.y = in.read<T>("y", y, "TnC");
    s.ridge = in.read<T>("ridge", ridge, "T");
    s.mask = in.read<bool>("mask", mask, "Tn", kOptional);
    s.jitter = jitter;
    s.alpha = in.read<T>("alpha", alpha, "TnC", kDense);
    s.logdet = in.read<T>("logdet", logdet, "T", kDense);
    s.info = in.read<std::int32_t>("info", info, "T", kDense);
    s.added = in.read<T>("jitter", added, "T", kDense);
    s.factor = in.read<T>("factor", factor, "Tnn", kResult);
    WithoutGil released;
    routines.solve(s, threads);
  });
}

void substitute(const Kernels& kernels, Index tasks, handle factor, handle y, handle alpha,
                bool halfway, int threads) {
  dispatch(kernels, y, threads, [&]<class T>(const Routines<T>& routines) {
    Reader in(tasks);
    Solve<T> s = {};
    s.halfway = halfway;
    s.factor = in.read<T>("factor", factor, "Tnn");
    s.y = in.read<T>("y", y, "TnC");
    s.alpha = in.read<T>("alpha", alpha, "TnC", kDense);
    WithoutGil released;
    routines.solve(s, threads);
  });
}

int profile_index(const std::string& name) {
  for (int index = 0; index < Profiles::kCount; ++index) {
    if (name == Profiles::kNames[index]) return index;
  }
  throw py::value_error("the CPU's kernels have no profile '" + name +
                        "'; enter it in csrc/cpu/profiles.h, and build again");
}

// Operands are named as in Radial and Mixture.
void radial(const Kernels& kernels, Index tasks, const std::string& profile, handle x,
            py::dict rest, int threads) {
  dispatch(kernels, x, threads, [&]<class T>(const Routines<T>& routines) {
    Reader in(tasks);
    const auto named = [&](const char* name, const char* dims, int flags = 0) {
      return in.read<T>(name, PyDict_GetItemString(rest.ptr(), name), dims, flags);
    };
    Radial<T> r = {profile_index(profile), in.read<T>("x", x, "Tnd")};
    r.x2 = named("x2", "Tmd", kOptional);
    r.scales = named("scales", "Td");
    r.frequencies = named("frequencies", "Td", kOptional);
    const char* pairs = r.x2 ? "Tnm" : "Tnn";
    r.grad = named("grad", pairs, kOptional);
    r.slopes = named("slopes", pairs, r.grad ? 0 : kResult);
    if (r.frequencies) r.turns = named("turns", pairs, r.grad ? 0 : kResult);
    if (r.grad) {
      r.x_grad = named("x_grad", "Tnd", kDense);
      if (r.x2) r.x2_grad = named("x2_grad", "Tmd", kDense);
      r.scales_grad = named("scales_grad", "Td", kDense);
      if (r.frequencies) r.frequencies_grad = named("frequencies_grad", "Td", kDense);
    } else if ((r.values = named("values", r.x2 ? "TmC" : "TnC", kOptional))) {
      r.multiplied = named("multiplied", "TnC", kDense);
    } else {
      r.gram = named("gram", pairs, kDense);
    }
    WithoutGil released;
    routines.radial(r, threads);
  });
}

void mixture(const Kernels& kernels, Index tasks, handle x, py::dict rest, int threads) {
  dispatch(kernels, x, threads, [&]<class T>(const Routines<T>& routines) {
    Reader in(tasks);
    const auto named = [&](const char* name, const char* dims, int flags = 0) {
      return in.read<T>(name, PyDict_GetItemString(rest.ptr(), name), dims, flags);
    };
    Mixture<T> s = {in.read<T>("x", x, "Tnd")};
    s.x2 = named("x2", "Tmd", kOptional);
    s.weights = named("weights", "TQ");
    s.means = named("means", "TQd");
    s.variances = named("variances", "TQd");
    const char* pairs = s.x2 ? "Tnm" : "Tnn";
    s.grad = named("grad", pairs, kOptional);
    if (s.grad) {
      s.x_grad = named("x_grad", "Tnd", kDense);
      if (s.x2) s.x2_grad = named("x2_grad", "Tmd", kDense);
      s.weights_grad = named("weights_grad", "TQ", kDense);
      s.means_grad = named("means_grad", "TQd", kDense);
      s.variances_grad = named("variances_grad", "TQd", kDense);
    } else {
      s.gram = named("gram", pairs, kDense);
    }
    WithoutGil released;
    routines.mixture(s, threads);
  });
}

void whole_pass(const Kernels& kernels, Index tasks, py::dict tensors, py::dict totals,
                bool backward, double scale, std::string_view activation, bool fast, double jitter,
                int threads) {
  Reader::require(!tensors.empty(), "tensors", "is empty");
  dispatch(kernels, tensors.begin()->second, threads, [&]<class T>(const Routines<T>& routines) {
    Call<T> call(routines, tasks, tensors, totals, threads);
    Passes<T> passes(call, scale, activation, checked_fast(kernels, fast), jitter);
    backward ? passes.backward() : passes.forward();
  });
}

}  // namespace
}  // namespace fastvrf

PYBIND11_MODULE(_cpu, module) {
#ifdef FASTVRF_VERSION
  module.attr("__version__") = FASTVRF_VERSION;
#endif
  using namespace fastvrf;
  Torch::get();
  openmp = OpenMp::of_torch();
  main_thread =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Interrupted&) {  // the handler's own exception is set already
    }
  });
  module.def("peak_bytes", peak_bytes);
  py::class_<Kernels>(module, "Kernels", py::module_local())
      .def_readonly("name", &Kernels::name)
      .def_readonly("vector_bytes", &Kernels::vector_bytes)
      .def_property_readonly("fused_gram", [](const Kernels&) { return kFusedGram; })
      .def_property_readonly("has_integer_products", has_integer_products)
      .def("sweep", sweep)
      .def("inner", inner)
      .def("fast_gram", fast_gram)
      .def("solve", solve)
      .def("substitute", substitute)
      .def("radial", radial)
      .def("mixture", mixture)
      .def("whole_pass", whole_pass);

#if defined(__x86_64__)
  const Kernels* built[] = {&avx512, &avx2, &baseline};
#else
  const Kernels* built[] = {&baseline};
#endif
  py::list usable;  // the widest first
  for (const Kernels* kernels : built) {
    if (can_run(*kernels)) usable.append(py::cast(kernels, py::return_value_policy::reference));
  }
  module.attr("instruction_sets") = usable;
  module.attr("openmp") = bool(openmp);
}
