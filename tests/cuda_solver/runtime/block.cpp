// Each CUDA thread is a fiber. The latest to be woken runs first, so a warp gets as far ahead of
// the others as its barriers allow. It is stricter than a GPU: all threads must meet at the same
// line.
#include "block.h"

#include <string_view>

#include "fiber.h"

dim3 threadIdx, blockIdx;

namespace host {

Settings host_settings;

namespace {

constexpr int kMaxThreads = 1024, kWarp = 32, kLauncher = kMaxThreads;

struct Barrier {
  int arrived, phase;
  unsigned line;
  short waiting[kMaxThreads];
  // Two of each, since a thread may reach the next barrier before another has left this one.
  char tokens[2];
  std::uint64_t values[2][kWarp];
};

Fiber fibers[kMaxThreads + 1];
Barrier block_barrier, warp_barriers[kMaxThreads / kWarp];
int ready[kMaxThreads], ready_count, fiber_count, thread_count, finished;
char start_token, end_token;
Body body;
const char* error;

void yield() {
  Fiber& self = fibers[threadIdx.x];
  threadIdx.x = ready_count > 0 && !error ? ready[--ready_count] : kLauncher;
  self.hand_over(fibers[threadIdx.x]);
}

void fail(const char* message) {
  error = message;
  yield();
}

void run_thread() {
  for (;;) {
    acquire(&start_token);
    body.function(body.closure);
    release(&end_token);
    ++finished;
    yield();
  }
}

void meet(Barrier& barrier, int count, Site site) {
  if (barrier.arrived > 0 && barrier.line != site.line()) fail("threads wait at different lines");
  barrier.line = site.line();
  if (barrier.arrived < count - 1) {
    barrier.waiting[barrier.arrived++] = threadIdx.x;
    return yield();
  }
  while (barrier.arrived > 0) ready[ready_count++] = barrier.waiting[--barrier.arrived];
  barrier.phase ^= 1;
}

void synchronize(Barrier& barrier, int count, Site site) {
  if (host_settings.skipped_line == static_cast<int>(site.line()) &&
      std::string_view(site.file_name()).ends_with(host_settings.skipped_file)) {
    return;
  }
  char* token = &barrier.tokens[barrier.phase];
  release(token);
  meet(barrier, count, site);
  acquire(token);
}

// Every lane's value.
const std::uint64_t* exchange(unsigned mask, std::uint64_t value, Site site) {
  if (mask != ~0u) fail("only the mask of a whole warp is modeled");
  Barrier& barrier = warp_barriers[threadIdx.x / kWarp];
  std::uint64_t* values = barrier.values[barrier.phase];
  values[threadIdx.x % kWarp] = value;
  meet(barrier, kWarp, site);
  return values;
}

}  // namespace

void sync_block(Site site) { synchronize(block_barrier, thread_count, site); }

void sync_warp(Site site) { synchronize(warp_barriers[threadIdx.x / kWarp], kWarp, site); }

std::uint64_t shuffle(unsigned mask, std::uint64_t value, int lane, Site site) {
  return exchange(mask, value, site)[lane % kWarp];
}

unsigned ballot(unsigned mask, bool vote, Site site) {
  const std::uint64_t* votes = exchange(mask, vote, site);
  unsigned bits = 0;
  for (int lane = 0; lane < kWarp; ++lane) bits |= votes[lane] << lane;
  return bits;
}

const char* run_block(int threads, Body block_body) {
  while (fiber_count < threads) fibers[fiber_count++].restart(run_thread);
  body = block_body, error = nullptr;
  thread_count = ready_count = threads, finished = 0;
  for (int i = 0; i < threads; ++i) ready[i] = host_settings.reversed ? i : threads - 1 - i;

  fibers[threadIdx.x = kLauncher].adopt();
  release(&start_token);
  yield();
  acquire(&end_token);
  if (finished == threads) return nullptr;

  fiber_count = block_barrier.arrived = 0;
  for (Barrier& barrier : warp_barriers) barrier.arrived = 0;
  return error ? error : "some threads wait at a barrier that others never reach";
}

}  // namespace host
