// Runs the calls of client.cpp, from a socket on its standard input, with no Python and no torch.
#include <deque>
#include <vector>

#include "wire.h"

namespace fastvrf {

void poll_signals() {}
void count_bytes(Index) {}
void run_team(void (*work)(void*), void* data, int) { work(data); }  // one takes every share
int thread_number() { return 0; }

template <class Call, class Run>
void answer(Run run, int threads) {
  Call call;
  get(0, &call, sizeof call);
  std::deque<std::vector<char>> memory, before;
  each_operand(call, [&]<class T>(T*& data, Index bytes) {
    data = reinterpret_cast<T*>(memory.emplace_back(bytes).data());
    get(0, data, bytes);
  });
  before = memory;
  run(call, threads);
  for (std::size_t k = 0; k < memory.size(); ++k) {
    char *changes = before[k].data(), *after = memory[k].data();
    for (std::size_t i = 0, bytes = memory[k].size(); i < bytes; ++i) changes[i] ^= after[i];
    put(0, changes, memory[k].size());
  }
}

template <class T>
void serve(const Routines<T>& routines, const Header& header) {
  const auto inner = [&](Inner<T>& s, int threads) { routines.inner(s.a, s.b, s.out, threads); };
  if (header.routine == kSweep) answer<Sweep<T>>(routines.sweep, header.threads);
  if (header.routine == kInner) answer<Inner<T>>(inner, header.threads);
  if (header.routine == kFastGram) answer<FastGram<T>>(routines.fast_gram, header.threads);
  if (header.routine == kSolve) answer<Solve<T>>(routines.solve, header.threads);
  if (header.routine == kRadial) answer<Radial<T>>(routines.radial, header.threads);
  if (header.routine == kMixture) answer<Mixture<T>>(routines.mixture, header.threads);
}

}  // namespace fastvrf

int main() {
  using namespace fastvrf;
  for (Header header; recv(0, &header, sizeof header, MSG_WAITALL) == sizeof header;) {
    header.element_bytes == 4 ? serve(baseline.single, header) : serve(baseline.twice, header);
  }
}
