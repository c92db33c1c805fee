// The register-blocked product of rounded rows. Its sums are exact.
//
// Without VNNI, multiplying 16-bit integers is no faster than floats on some processors, so half of
// the multiplications become additions, by Winograd's identity for words 0 and 1 of a and b:
//
//   a₀ b₀ + a₁ b₁ = (a₀ + b₁) (a₁ + b₀) − a₀ a₁ − b₀ b₁
//
// The last two terms, summed over a run, are each row's offset.
#pragma once

#include "rounded_rows.h"

namespace fastvrf {
namespace {

constexpr int kRoundedRows = kFusesSums ? kTileRows : 4;  // of a tile of sums

// Whether rounding both operands of a product costs less than it saves.
constexpr bool rounding_pays(double rows, double depth, double cols) {
  constexpr double kSaved = kFusesSums ? 0.5 : 0.22;  // all in multiply-adds of floats
  constexpr double kLeft = 8, kRight = 6, kResult = 3;
  return kLeft / cols + kRight / rows + kResult / depth < kSaved;
}

// A right operand: rounded rows, transposed into panels.
class RoundedPanels {
 public:
  RoundedPanels(Index depth, Index cols)
      : words_(2 * ceil_div(depth, 4), cols),
        steps_(ceil_div(depth, kDepth), cols),
        offsets_(ceil_div(depth, kDepth), cols),
        spare_(kPanel<Word>, depth) {}

  // `col` is where in the storage the rows start, and a multiple of kPanel.
  void pack(const Rounded& rows, Index col = 0) const {
    words_.pack(rows.words.transposed(), col);
    copy_padded(rows.steps, steps().block(0, col, 0, 0));
    copy_padded(rows.offsets, offsets().block(0, col, 0, 0));
  }

  void pack(const Matrix<float>& rows, float grid = 0) const {
    for (Index first = 0; first < rows.rows; first += kPanel<Word>) {
      const Index count = least(kPanel<Word>, rows.rows - first);
      const Rounded rounded = spare_.view(count, rows.cols);
      round_rows(rows.block(first, 0, count, rows.cols), rounded, grid);
      pack(rounded, first);
    }
  }

  const Word* words(Index word, Index col) const {
    return words_.panels(col).data + word * kPanel<Word>;
  }
  Matrix<float> steps() const { return steps_.view(0, 0); }
  Matrix<Word> offsets() const { return offsets_.view(0, 0); }

 private:
  Packed<Word> words_;
  Scratch<float> steps_;
  Scratch<Word> offsets_;
  RoundedRows spare_;
};

// One run of one operand, from a tile's first row or column on.
struct RoundedRun {
  const Word* words;
  const float* steps;
  const Word* offsets;
};

// Adds the products of two words of each row of a and column of b.
template <int Rows, int Vectors>
FASTVRF_INLINE void add_two_words(const Word* a, Index a_row, const Word* b,
                                  Words (&sums)[Rows][Vectors]) {
  constexpr int W = kLanes<Word>;
  if constexpr (kFusesSums) {
#pragma GCC unroll 2
    for (int word = 0; word < 2; ++word) {
      Words row[Vectors];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) row[j] = load(b + word * kPanel<Word> + j * W);
#pragma GCC unroll 6
      for (int i = 0; i < Rows; ++i) {
        const Words factor = splat(a[i * a_row + word]);
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) add_dot_halves(sums[i][j], factor, row[j]);
      }
    }
  } else {
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const Words a0 = splat(a[i * a_row]), a1 = splat(a[i * a_row + 1]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        const Words b0 = load(b + j * W), b1 = load(b + kPanel<Word> + j * W);
        add_dot_halves(sums[i][j], add_halves(a0, b1), add_halves(a1, b0));
      }
    }
  }
}

// c = a b, or c + a b, for one run and one panel. The rows of c are a multiple of Rows.
template <int Rows, int Vectors>
void multiply_rounded_tiles(RoundedRun a, Index a_row, const RoundedRun b, Index words,
                            const Matrix<float> c, Into into, Ahead& shared) {
  constexpr int W = kLanes<Word>;
  Ahead ahead = shared;
  for (Index row = 0; row < c.rows; row += Rows) {
    Words sums[Rows][Vectors];
#pragma GCC unroll 24
    for (int e = 0; e < Rows * Vectors; ++e) {
      const int i = e / Vectors, j = e % Vectors;
      sums[i][j] = kFusesSums ? Words{} : -a.offsets[row + i] - load(b.offsets + j * W);
    }
    const Word *left = a.words + row * a_row, *right = b.words;
    for (const Word* end = left + words; left != end; left += 2, right += 2 * kPanel<Word>) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead.address += ahead.step), 0, 2);
      add_two_words(left, a_row, right, sums);
    }
    Vec<float> products[Rows][Vectors];
#pragma GCC unroll 24
    for (int e = 0; e < Rows * Vectors; ++e) {
      const int i = e / Vectors, j = e % Vectors;
      const Vec<float> sum = __builtin_convertvector(Bits<Word>(sums[i][j]), Vec<float>);
      products[i][j] = sum * load(b.steps + j * W) * a.steps[row + i];
    }
    finish_tile<float>(products, &c(row, 0), c.row_stride, c.cols, into);
  }
  shared = ahead;
}

template <int... I>
auto rounded_tiles_of_shape(Index rows, Index vectors, std::integer_sequence<int, I...>) {
  static constexpr decltype(&multiply_rounded_tiles<1, 1>) kRoutines[] = {
      multiply_rounded_tiles<I / kTileVectors + 1, I % kTileVectors + 1>...};
  return kRoutines[(rows - 1) * kTileVectors + vectors - 1];
}

// c = a b, or c + a b, where the rows of `c` are contiguous. `ahead` has the pace of a float
// product.
inline void multiply(const Rounded& a, const RoundedPanels& b, const Matrix<float> c, Into into,
                     Ahead ahead = {}) {
  constexpr auto kShapes = std::make_integer_sequence<int, kRoundedRows * kTileVectors>{};
  if (!ahead.step) ahead.address = reinterpret_cast<std::uintptr_t>(&ahead);  // always at hand
  ahead.step = ceil_div(ahead.step * 4 * kRoundedRows, kTileRows);
  const Index whole = c.rows / kRoundedRows * kRoundedRows;
  for (Index run = 0; run < a.steps.rows; ++run, into = Into::kAdd) {
    const Index word = run * kDepth / 2, words = least(kDepth / 2, a.words.cols - word);
    for (Index j = 0; j < c.cols; j += kPanel<Word>) {
      const Index cols = least(kPanel<Word>, c.cols - j), vectors = ceil_div(cols, kLanes<Word>);
      const RoundedRun right = {b.words(word, j), &b.steps()(run, j), &b.offsets()(run, j)};
      const auto cover = [&](Index row, Index rows, Index tile_rows) {
        const RoundedRun left = {&a.words(row, word), &a.steps(run, row), &a.offsets(run, row)};
        rounded_tiles_of_shape(tile_rows, vectors, kShapes)(
            left, a.words.row_stride, right, words, c.block(row, j, rows, cols), into, ahead);
      };
      if (whole) cover(0, whole, kRoundedRows);
      if (whole < c.rows) cover(whole, c.rows - whole, c.rows - whole);
    }
  }
}

// The lower half of a aᵀ, where `panels` holds a too.
inline void multiply_lower(const Rounded& a, const RoundedPanels& panels, const Matrix<float> c,
                           Into into) {
  for (Index row = 0; row < c.rows; row += kPanel<Word>) {
    const Index height = least(kPanel<Word>, c.rows - row);
    multiply(a.rows(row, height), panels, c.block(row, 0, height, row + height), into);
  }
}

}  // namespace
}  // namespace fastvrf
