// The covariances that are functions of distance. To add one, write its struct and enter it in
// `Profiles`, at the end. Each struct mirrors a `Profile` of fastvrf/covariances:
//
//   kName              its name
//   kNeedsDifferences  whether even wide points are subtracted directly
//   argument(square)   s: the formula's first step, on the squared distance, which may be slow
//   at(square, s)      k, and its derivative by the squared distance
//
// Both functions take a Vec or a Lockstep.
#pragma once

#include "exponential.h"

namespace fastvrf {
namespace {

template <class V>
struct ValueAndSlope {
  V value, slope;
};

template <class T, class V>
FASTVRF_INLINE V square_roots(const V& squares) {
  const auto roots = [](Vec<T> v) {
    for (int lane = 0; lane < kLanes<T>; ++lane) v[lane] = square_root(v[lane]);
    return v;
  };
  return each_vector<V>(roots, squares);
}

// k = exp(s), with s = −r² / 2
struct Rbf {
  static constexpr char kName[] = "rbf";
  static constexpr bool kNeedsDifferences = false;

  template <class T, class V>
  FASTVRF_INLINE static V argument(V square) {
    return T(-0.5) * square;
  }

  template <class T, class V>
  FASTVRF_INLINE static ValueAndSlope<V> at(V, V s) {
    const V value = bounded_exponential<T>(s);
    return {value, T(-0.5) * value};
  }
};

// k = exp(−s), with s = r
struct Matern12 {
  static constexpr char kName[] = "matern12";
  static constexpr bool kNeedsDifferences = true;

  template <class T, class V>
  FASTVRF_INLINE static V argument(V square) {
    return square_roots<T>(square);
  }

  template <class T, class V>
  FASTVRF_INLINE static ValueAndSlope<V> at(V, V s) {
    const V decay = bounded_exponential<T>(-s);
    const auto slope = [](Vec<T> k, Vec<T> r) { return r == 0 ? Vec<T>{} : T(-0.5) * k / r; };
    return {decay, each_vector<V>(slope, decay, s)};
  }
};

// k = (1 + s) exp(−s), with s = √3 r
struct Matern32 {
  static constexpr char kName[] = "matern32";
  static constexpr bool kNeedsDifferences = false;

  template <class T, class V>
  FASTVRF_INLINE static V argument(V square) {
    return square_roots<T>(T(3) * square);
  }

  template <class T, class V>
  FASTVRF_INLINE static ValueAndSlope<V> at(V, V s) {
    const V decay = bounded_exponential<T>(-s);
    return {(T(1) + s) * decay, T(-1.5) * decay};
  }
};

// k = (1 + s + s² / 3) exp(−s), with s = √5 r
struct Matern52 {
  static constexpr char kName[] = "matern52";
  static constexpr bool kNeedsDifferences = false;

  template <class T, class V>
  FASTVRF_INLINE static V argument(V square) {
    return square_roots<T>(T(5) * square);
  }

  template <class T, class V>
  FASTVRF_INLINE static ValueAndSlope<V> at(V square, V s) {
    const V decay = bounded_exponential<T>(-s);
    const V linear = (T(1) + s) * decay;
    return {linear + T(5. / 3) * square * decay, T(-5. / 6) * linear};
  }
};

// Both steps of a profile, for one vector.
template <class Profile, class T>
FASTVRF_INLINE ValueAndSlope<Vec<T>> profile_at(Vec<T> square) {
  return Profile::template at<T>(square, Profile::template argument<T>(square));
}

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
