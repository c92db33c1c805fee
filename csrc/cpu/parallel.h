// Sharing work among threads so that the result does not depend on who does what.
#pragma once

#include "memory.h"

namespace fastvrf {
namespace {

// One thread where the work, in multiply-adds, would not repay waking the others.
inline int threads_for(double work, int threads) { return work < 1 << 19 ? 1 : threads; }

thread_local const bool* team_interrupted = nullptr;  // in the parallel_for that this thread serves
thread_local Index unchecked_work = 0;

// Long loops report their multiply-adds here, which ends them after Ctrl-C.
inline void checkpoint(Index work) {
  if ((unchecked_work += work) < 1 << 22) return;
  unchecked_work = 0;
  if (team_interrupted && __atomic_load_n(team_interrupted, __ATOMIC_RELAXED)) throw Interrupted();
  poll_signals();
}

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

// Share `part` of `parts` nearly equal ones, cut at multiples of `grain`.
inline Range share(Index size, Index part, Index parts, Index grain = 1) {
  const Index grains = ceil_div(size, grain);
  return {grains * part / parts * grain, least(size, grains * (part + 1) / parts * grain)};
}

// The fewest parts to cut each of `items` into so that threads idle for an eighth of the time at
// most.
inline Index parts_to_balance(Index items, int threads) {
  Index parts = 1;
  while (8 * items * parts < 7 * round_up(items * parts, threads)) ++parts;
  return parts;
}

// Calls worker(item) for every item. Each thread makes its own worker, which owns its scratch.
// Threads start on even shares, so that one pass finds in its cache what the last one left there,
// and then help with the shares of the others.
template <class MakeWorker>
void parallel_for(Index items, int threads, MakeWorker make_worker) {
  if (threads == 1 || items == 1) {  // without touching OpenMP, whose pool does not survive a fork
    auto worker = make_worker();
    for (Index item = 0; item < items; ++item) worker(item);
    return;
  }
  struct alignas(kCacheLine) Share {
    Index next, end;
  };
  const Buffer<Share> shares(threads);
  for (int thread = 0; thread < threads; ++thread) {
    const Range range = share(items, thread, threads);
    shares.data()[thread] = {range.begin, range.end};
  }
  bool out_of_memory = false, interrupted = false;
  auto serve = [&] {
    const bool* outer = team_interrupted;  // a signal's handler may itself call a kernel
    team_interrupted = &interrupted;
    try {
      auto worker = make_worker();
      for (int offset = 0; offset < threads; ++offset) {
        Share& from = shares.data()[(thread_number() + offset) % threads];
        for (Index item; (item = __atomic_fetch_add(&from.next, 1, __ATOMIC_RELAXED)) < from.end;) {
          worker(item);
        }
      }
    } catch (const std::bad_alloc&) {
      __atomic_store_n(&out_of_memory, true, __ATOMIC_RELAXED);
    } catch (const Interrupted&) {
      __atomic_store_n(&interrupted, true, __ATOMIC_RELAXED);
    }
    team_interrupted = outer;
  };
  // Always torch's own team size: libgomp ends and restarts threads whenever it changes.
  run_team([](void* work) { (*static_cast<decltype(serve)*>(work))(); }, &serve, threads);
  if (interrupted) throw Interrupted();
  if (out_of_memory) throw std::bad_alloc();
}

// A dense result of which each part of the work makes its own term. Part 0 writes in place.
template <class T>
class Terms {
 public:
  Terms(const Batch<T>& total, Index parts)
      : total_(total),
        size_(total ? total.tasks * total.first.rows * total.first.cols : 0),
        parts_(parts),
        others_((parts - 1) * size_) {}

  Matrix<T> of(Index task, Index part) const {
    Matrix<T> term = total_[task];
    if (term && parts_ > 1 && part > 0) {
      term.data = others_.data() + (part - 1) * size_ + (term.data - total_.first.data);
    }
    return term;
  }

  void add_up(int threads) const {
    if (parts_ == 1 || size_ == 0) return;
    constexpr Index kRun = 1 << 14;
    parallel_for(ceil_div(size_, kRun), threads, [this] {
      return [this](Index run) {
        const Index end = least(size_, (run + 1) * kRun);
        for (Index part = 1; part < parts_; ++part) {
          const T* term = others_.data() + (part - 1) * size_;
          for (Index i = run * kRun; i < end; ++i) total_.first.data[i] += term[i];
        }
      };
    });
  }

 private:
  Batch<T> total_;
  Index size_, parts_;
  Buffer<T> others_;
};

// Bounds the memory of Terms, however many threads there are.
template <class T>
Index parts_that_fit(Index numbers_in_a_term) {
  constexpr Index kBytes = 32 << 20;
  return 1 + kBytes / most(1, numbers_in_a_term * sizeof(T));
}

}  // namespace
}  // namespace fastvrf
