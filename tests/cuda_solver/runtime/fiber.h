// A thread of control with its own stack, which runs until it hands over to another.
//
// ThreadSanitizer sees each fiber as a thread, and a handover as no synchronization at all: only
// release and acquire order anything. So it finds a race whether or not this schedule exposes it.
// Code that includes this file is compiled without instrumentation.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#ifdef HOST_TSAN
#include <sanitizer/tsan_interface.h>
#define IF_TSAN(...) __VA_ARGS__
#else
#define IF_TSAN(...)
#endif

namespace host {

inline void release([[maybe_unused]] void* token) { IF_TSAN(__tsan_release(token)); }
inline void acquire([[maybe_unused]] void* token) { IF_TSAN(__tsan_acquire(token)); }

class Fiber {
 public:
  // Stands for the code that is running now.
  void adopt() {
    IF_TSAN(identity_ = __tsan_get_current_fiber());
    started_ = true;
  }

  // The next handover to this fiber calls `entry`, which must never return.
  void restart(void (*entry)()) {
    if (!stack_) stack_ = mmap(0, kStack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    IF_TSAN(identity_ = __tsan_create_fiber(0));
    getcontext(&start_);
    // Stacks of different lengths, or their tops would all compete for the same cache sets.
    static unsigned made = 0;
    start_.uc_stack = {.ss_sp = stack_, .ss_size = kStack - ++made % 64 * 832};
    makecontext(&start_, entry, 0);
    started_ = false;
  }

  // The builtins, since swapcontext makes a system call and the sanitizers intercept longjmp.
  [[gnu::noinline]] void hand_over(Fiber& next) {
    if (&next != this && __builtin_setjmp(registers_) == 0) next.resume();
  }

 private:
  static constexpr unsigned kStack = 256 << 10;

  [[gnu::noinline]] void resume() {
    IF_TSAN(__tsan_switch_to_fiber(identity_, __tsan_switch_to_fiber_no_sync));
    if (started_) __builtin_longjmp(registers_, 1);
    started_ = true;
    setcontext(&start_);
  }

  void* registers_[5];
  bool started_;
  void *stack_, *identity_;
  ucontext_t start_;
};

}  // namespace host
