// The products of a sweep, which under precision="fast" round their operands to 16-bit integers.
#pragma once

#include <optional>

#include "inner.h"
#include "rounded_product.h"
#include "trig.h"

namespace fastvrf {
namespace {

// How the operands of a product a b are rounded, if at all.
struct Rounding {
  bool wanted = false;
  float grid = 0;         // of which a's numbers are multiples, if they are features
  bool balances = false;  // for sums whose terms have different units in a and in b
};

// a b for one b and many a, in integers.
class RoundedFactor {
 public:
  RoundedFactor(Index rows, Index depth, Index cols, Rounding rounding)
      : rounding_(rounding),
        a_(rows, depth),
        b_(depth, cols),
        balanced_(rounding.balances ? 1 + most(rows, cols) : 0, depth) {}

  void pack(const Matrix<float> b) const {
    if (!rounding_.balances) return b_.pack(b.transposed());
    const Matrix<float> columns = copied(b.transposed());
    for (Index k = 0; k < columns.cols; k += kLanes<float>) {
      Vec<float> unit = splat(0x1p-100f);
      for (Index j = 0; j < columns.rows; ++j) {
        const Vec<float> size = Vec<float>(Words(load(&columns(j, k))) & 0x7fffffff);
        unit = size <= __FLT_MAX__ ? larger(unit, size) : unit;
      }
      store(units() + k, unit);
      const Vec<float> inverse = 1 / unit;
      for (Index j = 0; j < columns.rows; ++j)
        store(&columns(j, k), load(&columns(j, k)) * inverse);
    }
    b_.pack(columns);
  }

  void multiply(Matrix<float> a, const Matrix<float> c, Into into, Ahead ahead) const {
    if (rounding_.balances) {
      a = copied(a);
      for (Index i = 0; i < a.rows; ++i) {
        for (Index k = 0; k < a.cols; k += kLanes<float>) {
          store(&a(i, k), load(&a(i, k)) * load(units() + k));
        }
      }
    }
    const Rounded rounded = a_.view(a.rows, a.cols);
    round_rows(a, rounded, rounding_.grid);
    fastvrf::multiply(rounded, b_, c, into, ahead);
  }

 private:
  // The largest number in each row of b. The row is divided by it, and a's column multiplied.
  float* units() const { return balanced_.view(0, 0).data; }

  Matrix<float> copied(const Matrix<float> from) const {
    const Matrix<float> to = balanced_.view(0, 0).block(1, 0, from.rows, from.cols);
    copy_padded(from, to);
    return to;
  }

  const Rounding rounding_;
  RoundedRows a_;
  RoundedPanels b_;
  Scratch<float> balanced_;
};

// The b of products a b, where each a has at most `rows` rows.
template <class T>
class Factor {
 public:
  Factor(Index rows, Index depth, Index cols, Rounding rounding)
      : packed_(rounding.wanted ? 0 : depth, cols) {
    if (rounding.wanted) rounded_.emplace(rows, depth, cols, rounding);
  }

  // `served` counts the rows of every a until the next b.
  void set(const Matrix<T>& b, Index served) {
    if constexpr (kCanRound<T>) {
      if (rounded_) return rounded_->pack(b);
    }
    unpacked_ = suits_unpacked(served, b) ? b : Matrix<T>{};
    if (!unpacked_) packed_.pack(b);
  }

  // c = a b, or c + a b.
  void multiply(const Matrix<T>& a, const Matrix<T>& c, Into into, Ahead ahead = {}) const {
    if constexpr (kCanRound<T>) {
      if (rounded_) return rounded_->multiply(a, c, into, ahead);
    }
    if (unpacked_) return multiply_unpacked(a, unpacked_, c, into);
    fastvrf::multiply(a, packed_.panels(), c, into, ahead);
  }

 private:
  Packed<T> packed_;
  Matrix<T> unpacked_;
  std::optional<RoundedFactor> rounded_;
};

// Products of rows of features. In integers they are exact, since the features lie on a grid.
class GridProduct {
 public:
  GridProduct(Index rows, Index depth, Index cols, float grid)
      : grid_(grid), a_(rows, depth), b_(depth, cols) {}

  // out = a bᵀ, or out + a bᵀ; with `lower`, for b = a, only the lower half.
  void operator()(const Matrix<float>& a, const Matrix<float>& b, const Matrix<float>& out,
                  Into into, bool lower) const {
    const Rounded rounded = a_.view(a.rows, a.cols);
    round_rows(a, rounded, grid_);
    if (lower) {
      b_.pack(rounded);
      return multiply_lower(rounded, b_, out, into);
    }
    b_.pack(b, grid_);
    multiply(rounded, b_, out, into);
  }

 private:
  const float grid_;
  RoundedRows a_;
  RoundedPanels b_;
};

template <class T>
void fast_gram(const FastGram<T>& g, int threads) {
  if constexpr (kCanRound<T>) {
    const Index rows = least(g.out.first.rows, kInnerBlock<T>);
    const Index cols = least(g.out.first.cols, kInnerBlock<T>);
    const Index depth = least(g.z.first.cols, kDepth);
    const auto product = [&] { return GridProduct(rows, depth, cols, kFeatureGrid * g.scale); };
    if (rounding_pays(rows, depth, cols))
      return inner_by(g.z, g.other, g.out, threads, kDepth, product);
  }
  inner(g.z, g.other, g.out, threads);
}

}  // namespace
}  // namespace fastvrf
