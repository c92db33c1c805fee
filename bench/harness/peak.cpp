// Prints the float32 operations a second of independent fused multiply-adds on every thread.
#include <omp.h>

#include <cstdio>

#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif
typedef float Vec __attribute__((vector_size(kBytes)));

int main(int argc, char**) {
  constexpr long kSteps = 10'000'000;
  constexpr int kChains = 12;  // enough to hide the latency
  double best = 0;
  float sink = 0;
  for (int trial = 0; trial < 20; ++trial) {
    const double start = omp_get_wtime();
#pragma omp parallel reduction(+ : sink)
    {
      const Vec factor = Vec{} + 0.5f * argc, term = Vec{} + 0.25f * argc;
      Vec sums[kChains];
      for (int i = 0; i < kChains; ++i) sums[i] = Vec{} + float(i);
      for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
        for (int i = 0; i < kChains; ++i) sums[i] = sums[i] * factor + term;
      }
      for (int i = 0; i < kChains; ++i) {
        for (int lane = 0; lane < kBytes / 4; ++lane) sink += sums[i][lane];
      }
    }
    const double operations = 2.0 * kSteps * kChains * (kBytes / 4) * omp_get_max_threads();
    const double rate = operations / (omp_get_wtime() - start);
    if (rate > best) best = rate;
  }
  std::printf("%g\n", best);
  return sink == 0;
}
