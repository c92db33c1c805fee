// Several vectors that go through a formula in step.
//
// A long formula is one chain of dependent operations, and a processor cannot look far enough ahead
// to overlap many of those by itself. A formula written for any `V` serves a `Vec` and a
// `Lockstep`.
#pragma once

#include "simd.h"

namespace fastvrf {
namespace {

template <class T, int N>
struct Lockstep {
  Vec<T> vectors[N];

  FASTVRF_INLINE static Lockstep from(const T* numbers) {
    Lockstep some;
    for (int k = 0; k < N; ++k) some.vectors[k] = load(numbers + k * kLanes<T>);
    return some;
  }
  FASTVRF_INLINE void write_to(T* numbers) const {
    for (int k = 0; k < N; ++k) store(numbers + k * kLanes<T>, vectors[k]);
  }
};

template <class V>
constexpr bool kIsLockstep = false;
template <class T, int N>
constexpr bool kIsLockstep<Lockstep<T, N>> = true;

// The k-th vector of an operand. A number or a single vector serves every k.
template <class V>
FASTVRF_INLINE auto vector_at(const V& operand, int k) {
  if constexpr (kIsLockstep<V>) {
    return operand.vectors[k];
  } else {
    return operand;
  }
}

// step(operands...) for each vector of a V.
template <class V, class Step, class... Operands>
FASTVRF_INLINE V each_vector(Step step, const Operands&... operands) {
  if constexpr (kIsLockstep<V>) {
    V result;
#pragma GCC unroll 8
    for (int k = 0; k < int(sizeof(V) / kVectorBytes); ++k) {
      result.vectors[k] = step(vector_at(operands, k)...);
    }
    return result;
  } else {
    return step(operands...);
  }
}

// The type of a result whose operands include a Lockstep.
template <class A, class B>
  requires(kIsLockstep<A> || kIsLockstep<B>)
using Joint = std::conditional_t<kIsLockstep<A>, A, B>;

template <class A, class B>
FASTVRF_INLINE Joint<A, B> operator+(const A& a, const B& b) {
  return each_vector<Joint<A, B>>([](auto u, auto v) { return u + v; }, a, b);
}

template <class A, class B>
FASTVRF_INLINE Joint<A, B> operator-(const A& a, const B& b) {
  return each_vector<Joint<A, B>>([](auto u, auto v) { return u - v; }, a, b);
}

template <class A, class B>
FASTVRF_INLINE Joint<A, B> operator*(const A& a, const B& b) {
  return each_vector<Joint<A, B>>([](auto u, auto v) { return u * v; }, a, b);
}

template <class T, int N>
FASTVRF_INLINE Lockstep<T, N> operator-(const Lockstep<T, N>& a) {
  return each_vector<Lockstep<T, N>>([](Vec<T> v) { return -v; }, a);
}

}  // namespace
}  // namespace fastvrf
