// Takes the place of kernels.cpp in the module, and sends each call to server.cpp.
#include <cstdlib>
#include <vector>

#include "wire.h"

namespace fastvrf {
namespace {

template <Routine routine, class T, class Call>
void remotely(const Call& given, int threads) {
  const int socket = std::atoi(std::getenv("KERNEL_SOCKET"));
  const Header header = {routine, sizeof(T), threads};
  Call call = given;
  put(socket, &header, sizeof header);
  put(socket, &call, sizeof call);
  each_operand(call, [&](void* data, Index bytes) { put(socket, data, bytes); });
  // Operands may overlap, so the answer is which bits of each have changed.
  each_operand(call, [&](void* data, Index bytes) {
    std::vector<char> changes(bytes);
    get(socket, changes.data(), bytes);
    for (Index i = 0; i < bytes; ++i) static_cast<char*>(data)[i] ^= changes[i];
  });
}

template <class T>
void inner(const Batch<T>& a, const Batch<T>& b, const Batch<T>& out, int threads) {
  remotely<kInner, T>(Inner<T>{a, b, out}, threads);
}

template <class T>
constexpr Routines<T> kRoutines = {remotely<kSweep, T>,    inner<T>,
                                   remotely<kFastGram, T>, remotely<kSolve, T>,
                                   remotely<kRadial, T>,   remotely<kMixture, T>};

constexpr Kernels kRemote = {"remote", Needs::kNothing, 16, kRoutines<float>, kRoutines<double>};

}  // namespace

constinit const Kernels baseline = kRemote, avx2 = kRemote, avx512 = kRemote;

}  // namespace fastvrf
