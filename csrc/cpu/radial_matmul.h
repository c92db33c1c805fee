// radial.h's gram times a matrix of values. Each tile is multiplied while it is in the cache.
//
// The order of every sum follows from the sizes alone, so any number of threads gives the same
// bits.
#pragma once

#include "radial_tiles.h"

namespace fastvrf {
namespace {

template <class T>
class RadialMatmul {
  using Tiles = RadialTiles<T>;
  static constexpr int W = kLanes<T>;
  static constexpr Index kRows = 20 * kTileRows;  // a tile and its points stay in the second level
  // Blocks are an odd number of cache lines wide in float32, which spreads a tile's columns over
  // the cache's sets. A small self-gram takes the narrower, so that threads have enough to share.
  static constexpr Index kWidth = 240, kSmallWidth = 112, kSmallSelfGram = 4096;

 public:
  explicit RadialMatmul(const Radial<T>& r)
      : r_(r),
        n_(r.x.first.rows),
        outputs_(r.values.first.cols),
        few_outputs_(outputs_ < W),
        tiles_(r, !r.x2 && n_ <= kSmallSelfGram ? kSmallWidth : kWidth),
        by_output_(few_outputs_ ? r.x.tasks * outputs_ : 0, r.values.first.rows),
        packed_(few_outputs_ ? 0 : tiles_.width(), slot(r.x.tasks, 0)) {}

  void operator()(int threads) const {
    const Index tasks = r_.x.tasks, blocks = tiles_.blocks();
    parallel_for(tasks, threads, [this] { return [this](Index task) { tiles_.measure(task); }; });
    parallel_for(tasks * blocks, threads,
                 [&] { return [&](Index item) { pack(item / blocks, item % blocks); }; });
    r_.x2 ? by_rows(threads) : by_both_triangles(threads);
  }

 private:
  // One thread's memory.
  struct Room {
    explicit Room(const RadialMatmul& matmul)
        : tile(matmul.tiles_, least(matmul.n_, matmul.tile_rows())),
          mirrored(matmul.few_outputs_ && !matmul.r_.x2 ? matmul.outputs_ : 0,
                   matmul.tiles_.width()) {}

    const typename Tiles::Room tile;
    const Scratch<T> mirrored;  // for few outputs: valuesᵀ tile
  };

  // With no matrix product to feed, a tile stays in the first-level cache.
  Index tile_rows() const { return few_outputs_ && tiles_.narrow() ? Tiles::kStripRows : kRows; }

  // Where a block's values start among the packed columns.
  Index slot(Index task, Index block) const {
    return (task * tiles_.blocks() + block) * round_up(outputs_, kPanel<T>);
  }

  // Few outputs' values, with a row for each output.
  Matrix<T> by_output(Index task, Range points) const {
    return by_output_.view(0, 0).block(task * outputs_, points.begin, outputs_, points.size());
  }

  Matrix<T> result(Index task, Range rows) const {
    return r_.multiplied[task].block(rows.begin, 0, rows.size(), outputs_);
  }

  void pack(Index task, Index block) const {
    tiles_.pack(task, block);
    const Range cols = tiles_.columns(block);
    const Matrix<T> values = r_.values[task].block(cols.begin, 0, cols.size(), outputs_);
    few_outputs_ ? copy_padded(values.transposed(), by_output(task, cols))
                 : packed_.pack(values, slot(task, block));
  }

  // An item of work is some rows of the result.
  void by_rows(int threads) const {
    const Index tasks = r_.x.tasks, fewest = ceil_div(n_, kRows);
    const Index wanted =
        fewest >= 8 * threads ? fewest : round_up(fewest, ceil_div(threads, tasks));
    const Index parts = least(wanted, ceil_div(n_, kTileRows));
    parallel_for(tasks * parts, threads, [&] {
      return [&, room = Room(*this)](Index item) {
        const Range rows = share(n_, item % parts, parts, kTileRows);
        for (Index block = 0; block < tiles_.blocks(); ++block) {
          add_block(item / parts, rows, block, false, set_if(block == 0), room);
        }
      };
    });
  }

  // Each block meets one other in each round, or itself, so no two items write the same rows. The
  // two blocks' numbers add up to the round's, modulo their count.
  void by_both_triangles(int threads) const {
    const Index blocks = tiles_.blocks();
    for (Index round = 0; round < blocks; ++round) {
      const Index pairs = (round + blocks) / 2 - (round + 1) / 2 + 1;
      parallel_for(r_.x.tasks * pairs, threads, [&] {
        return [&, room = Room(*this)](Index item) {
          const Index own = (round + 1) / 2 + item % pairs, other = (round + blocks - own) % blocks;
          add_block(item / pairs, tiles_.columns(own), other, own != other, set_if(round == 0),
                    room);
        };
      });
    }
  }

  // Multiplies these rows of a block of the gram. With `mirror` they are themselves a block, and
  // their transpose is multiplied too.
  void add_block(Index task, Range rows, Index block, bool mirror, Into into,
                 const Room& room) const {
    const Range cols = tiles_.columns(block);
    const Matrix<T> mirrored = room.mirrored.view(outputs_, round_up(cols.size(), W));
    if (few_outputs_ && into == Into::kSet) fill(result(task, rows), T(0));
    if (few_outputs_ && mirror) fill(mirrored, T(0));
    for (Index first = 0; first < rows.size(); first += tile_rows()) {
      const Range some = {rows.begin + first, least(rows.end, rows.begin + first + tile_rows())};
      checkpoint(some.size() * cols.size() * (r_.x.first.cols + outputs_ + 32));
      const Matrix<T> tile = tiles_.make(task, some, block, room.tile);
      if (few_outputs_) {
        mirror ? add_few<true>(task, tile, some, cols, mirrored)
               : add_few<false>(task, tile, some, cols, mirrored);
        continue;
      }
      multiply(tile, packed_.panels(slot(task, block)), result(task, some), into);
      if (!mirror) continue;
      Panels<T> values = packed_.panels(slot(task, rows.begin / tiles_.width()));
      values.data += first * values.row_stride;
      multiply(tile.transposed(), values, result(task, cols), first ? Into::kAdd : into);
    }
    if (few_outputs_ && mirror) add_transpose(mirrored, result(task, cols), into);
  }

  static void add_transpose(const Matrix<T> from, const Matrix<T> to, Into into) {
    for (Index j = 0; j < to.rows; ++j) {
      for (Index c = 0; c < to.cols; ++c) {
        to(j, c) = into == Into::kSet ? from(c, j) : to(j, c) + from(c, j);
      }
    }
  }

  // Outputs that would not fill a vector: the lanes run along the tile's rows instead.
  template <bool Mirror>
  void add_few(Index task, const Matrix<T> tile, Range rows, Range cols,
               const Matrix<T> mirrored) const {
    const Matrix<T> values = by_output(task, cols), out = result(task, rows);
    const Matrix<T> own = Mirror ? by_output(task, rows) : Matrix<T>{};
    Index i = 0;
    for (; i + 4 <= tile.rows; i += 4) add_rows<Mirror, 4>(tile, i, values, out, own, mirrored);
    for (; i < tile.rows; ++i) add_rows<Mirror, 1>(tile, i, values, out, own, mirrored);
  }

  // For some rows of the tile from i on: out += tile valuesᵀ, and mirrored += own tile.
  template <bool Mirror, int Rows>
  FASTVRF_INLINE static void add_rows(const Matrix<T>& tile, Index i, const Matrix<T>& values,
                                      const Matrix<T>& out, const Matrix<T>& own,
                                      const Matrix<T>& mirrored) {
    for (Index c = 0; c < values.rows; ++c) {
      Vec<T> sums[Rows] = {}, factors[Rows] = {};
      for (int k = 0; Mirror && k < Rows; ++k) factors[k] = splat(own(c, i + k));
      for (Index j = 0; j < tile.cols; j += W) {
        const Vec<T> value = load(&values(c, 0) + j);
        Vec<T> column = Mirror ? load(&mirrored(c, 0) + j) : Vec<T>{};
#pragma GCC unroll 4
        for (int k = 0; k < Rows; ++k) {
          const Vec<T> covariances = load(&tile(i + k, 0) + j);
          sums[k] += covariances * value;
          if constexpr (Mirror) column += covariances * factors[k];
        }
        if constexpr (Mirror) store(&mirrored(c, 0) + j, column);
      }
      for (int k = 0; k < Rows; ++k) out(i + k, c) += sum_lanes<T>(sums[k]);
    }
  }

  const Radial<T>& r_;
  const Index n_, outputs_;
  const bool few_outputs_;
  const Tiles tiles_;
  const Scratch<T> by_output_;
  const Packed<T> packed_;
};

template <class T>
void radial_matmul(const Radial<T>& r, int threads) {
  const Index n = r.x.first.rows, m = r.values.first.rows;
  const Index depth = r.x.first.cols + r.values.first.cols;
  threads = threads_for(double(r.x.tasks) * (n + 4) * (m + 4) * (depth + 32), threads);
  run_in_groups<RadialMatmul<T>>(r, (n + 2 * m) * (depth + 16), threads);
}

}  // namespace
}  // namespace fastvrf
