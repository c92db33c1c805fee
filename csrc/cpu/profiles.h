// The covariances that are functions of distance. To add one, write its struct and enter it in
// `Profiles`, at the end. Each struct mirrors a `Profile` of fastvrf/covariances:
//
//   kName              its name
//   kNeedsDifferences  whether even wide points are subtracted directly
//   at(square)         k, and its derivative by the squared distance
#pragma once

#include "exponential.h"

namespace fastvrf {
namespace {

template <class T>
struct ValueAndSlope {
  Vec<T> value, slope;
};

template <class T>
FASTVRF_INLINE Vec<T> square_roots(Vec<T> v) {
  for (int lane = 0; lane < kLanes<T>; ++lane) v[lane] = square_root(v[lane]);
  return v;
}

// k = exp(−r² / 2)
struct Rbf {
  static constexpr char kName[] = "rbf";
  static constexpr bool kNeedsDifferences = false;

  template <class T>
  FASTVRF_INLINE static ValueAndSlope<T> at(Vec<T> square) {
    const Vec<T> value = exponential<T>(T(-0.5) * square);
    return {value, T(-0.5) * value};
  }
};

// k = exp(−s), with s = r
struct Matern12 {
  static constexpr char kName[] = "matern12";
  static constexpr bool kNeedsDifferences = true;

  template <class T>
  FASTVRF_INLINE static ValueAndSlope<T> at(Vec<T> square) {
    const Vec<T> s = square_roots<T>(square);
    const Vec<T> decay = exponential<T>(-s);
    return {decay, s == 0 ? Vec<T>{} : T(-0.5) * decay / s};
  }
};

// k = (1 + s) exp(−s), with s = √3 r
struct Matern32 {
  static constexpr char kName[] = "matern32";
  static constexpr bool kNeedsDifferences = false;

  template <class T>
  FASTVRF_INLINE static ValueAndSlope<T> at(Vec<T> square) {
    const Vec<T> s = square_roots<T>(T(3) * square);
    const Vec<T> decay = exponential<T>(-s);
    return {(1 + s) * decay, T(-1.5) * decay};
  }
};

// k = (1 + s + s² / 3) exp(−s), with s = √5 r
struct Matern52 {
  static constexpr char kName[] = "matern52";
  static constexpr bool kNeedsDifferences = false;

  template <class T>
  FASTVRF_INLINE static ValueAndSlope<T> at(Vec<T> square) {
    const Vec<T> s = square_roots<T>(T(5) * square);
    const Vec<T> decay = exponential<T>(-s);
    const Vec<T> linear = (1 + s) * decay;
    return {linear + T(5. / 3) * square * decay, T(-5. / 6) * linear};
  }
};

// Leads from a name to an index, and from the index to code that was compiled for that profile.
template <class... Each>
struct ProfileTable {
  static constexpr int kCount = sizeof...(Each);
  static constexpr const char* kNames[] = {Each::kName...};
  static constexpr bool kNeedsDifferences[] = {Each::kNeedsDifferences...};

  // What `choose` gives for the profile at this index. It gives one type for them all.
  template <class Choose>
  static auto select(int index, Choose choose) {
    const std::common_type_t<decltype(choose(Each{}))...> choices[] = {choose(Each{})...};
    return choices[index];
  }
};

using Profiles = ProfileTable<Rbf, Matern12, Matern32, Matern52>;

}  // namespace
}  // namespace fastvrf
