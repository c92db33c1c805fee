// Tiles of radial.h's gram, made in scratch for a product that never stores the whole.
#pragma once

#include "dots.h"
#include "radial_points.h"

namespace fastvrf {
namespace {

// The gram's columns come in blocks of one width, and a tile is some rows of one block.
template <class T>
class RadialTiles : RadialPoints<T> {
  using Points = RadialPoints<T>;
  using Points::centered_, Points::facts, Points::r_, Points::subtract, Points::wave_of;
  using Points::kLongestRun, Points::kSquare, Points::W;
  static constexpr int kInStep = 4;  // vectors that go through the profile together

 public:
  static constexpr Index kStripRows = 2 * kInStep;  // take each step of the formula in turn

  // One thread's memory. The rows of a tile follow each other, each padded to whole vectors.
  class Room {
   public:
    Room(const RadialTiles& tiles, Index rows)
        : stride_(round_up(tiles.width_, W)),
          tile_(round_up(rows, kStripRows) * stride_ + kLongestRun * W),
          waves_(tiles.r_.frequencies ? kStripRows * stride_ + kLongestRun * W : 0) {}

   private:
    friend RadialTiles;
    const Index stride_;
    const Buffer<T> tile_, waves_;
  };

  // If there are several blocks, their width is a whole number of vectors.
  RadialTiles(const Radial<T>& r, Index width)
      : Points(r),
        m_(centered_.side(1).first.rows),
        width_(least(width, m_)),
        by_dots_(suits_dots<T>(least(r.x.first.rows, m_), r.x.first.cols)),
        packed_(packs() ? r.x.first.cols : 0, slot(r.x.tasks, 0)),
        profile_(Profiles::select(r.profile, []<class P>(P) { return &apply_profile<P>; })) {}

  bool narrow() const { return centered_.narrow(); }
  Index width() const { return width_; }
  Index blocks() const { return ceil_div(m_, width_); }
  Range columns(Index block) const { return {block * width_, least(m_, (block + 1) * width_)}; }

  // Before its tiles, a task is measured, and then each of its blocks is packed.
  using Points::measure;
  void pack(Index task, Index block) const {
    if (packs()) packed_.pack(points(task, 1, columns(block)).transposed(), slot(task, block));
  }

  // The tile, with zeros in its padding.
  Matrix<T> make(Index task, Range rows, Index block, const Room& room) const {
    const Range cols = columns(block);
    const Matrix<T> tile = {room.tile_.data(), rows.size(), cols.size(), round_up(cols.size(), W)};
    const bool one_scale = narrow() && has_one_scale(task);
    if (!narrow()) multiply_points(task, rows, block, tile);
    for (Index first = 0; first < tile.rows; first += kStripRows) {
      const Matrix<T> strip = tile.block(first, 0, least(kStripRows, tile.rows - first), tile.cols);
      for (Index i = 0; i < strip.rows; ++i) {
        T* waves = r_.frequencies ? room.waves_.data() + i * tile.row_stride : nullptr;
        narrow()
            ? subtract_points(task, rows.begin + first + i, cols, one_scale, &strip(i, 0), waves)
            : expand(task, rows.begin + first + i, cols, &strip(i, 0), waves);
      }
      finish(strip, room.waves_.data());
    }
    return tile;
  }

 private:
  bool packs() const { return !narrow() && !by_dots_; }

  // Where a block starts among the packed columns.
  Index slot(Index task, Index block) const {
    return (task * blocks() + block) * round_up(width_, kPanel<T>);
  }

  Matrix<T> points(Index task, int side, Range rows) const {
    return centered_.side(side)[task].block(rows.begin, 0, rows.size(), r_.x.first.cols);
  }

  // The facts of these points of x2.
  Matrix<T> facts_of(Index task, Range cols) const {
    return facts(task).block(0, (r_.x2 ? r_.x.first.rows : 0) + cols.begin, 0, 0);
  }

  void multiply_points(Index task, Range rows, Index block, const Matrix<T> tile) const {
    for (Index i = 0; i < tile.rows; ++i) store(&tile(i, tile.row_stride - W), Vec<T>{});
    const Matrix<T> own = points(task, 0, rows);
    by_dots_ ? dots(own, points(task, 1, columns(block)), tile, Into::kSet)
             : multiply(own, packed_.panels(slot(task, block)), tile, Into::kSet);
  }

  // Whether all dimensions share a scale, and one so moderate that it can wait until after the sum.
  bool has_one_scale(Index task) const {
    const Matrix<T> scales = centered_.scales(task);
    bool alike = T(0x1p-20) < scales(0, 0) && scales(0, 0) < T(0x1p20);
    for (Index p = 1; alike && p < scales.cols; ++p) alike = scales(0, p) == scales(0, 0);
    return alike;
  }

  // `sum_lags` of the squares for such a scale, with half the multiplications.
  FASTVRF_INLINE static void sum_squares(const Matrix<T>& own, Index i, const T* others, T scale,
                                         Vec<T> (&result)[kLongestRun]) {
    Vec<T> sums[kLongestRun] = {};
    for (Index p = 0; p < own.rows; ++p, others += own.row_stride) {
#pragma GCC unroll 8
      for (int k = 0; k < kLongestRun; ++k) {
        const Vec<T> lag = own(p, i) - load(others + k * W);
        sums[k] += lag * lag;
      }
    }
    for (int k = 0; k < kLongestRun; ++k) result[k] = sums[k] * (scale * scale);
  }

  // Narrow point i's squared distances, and its phases if they are wanted. A last run may spill
  // into the next row.
  FASTVRF_INLINE void subtract_points(Index task, Index i, Range cols, bool one_scale, T* squares,
                                      T* phases) const {
    const Matrix<T> own = facts(task), other = facts_of(task, cols);
    const T *scales = centered_.scales(task).data, *frequencies = centered_.frequencies(task).data;
    for (Index j = 0; j < cols.size(); j += kLongestRun * W) {
      Vec<T> sums[kLongestRun];
      one_scale ? sum_squares(own, i, &other(0, j), scales[0], sums)
                : Points::template sum_lags<true>(own, i, &other(0, j), scales, sums);
      for (int k = 0; k < kLongestRun; ++k) store(squares + j + k * W, sums[k]);
      if (!phases) continue;
      Points::template sum_lags<false>(own, i, &other(0, j), frequencies, sums);
      for (int k = 0; k < kLongestRun; ++k) store(phases + j + k * W, sums[k]);
    }
  }

  // Turns wide point i's inner products into squared distances, and gives the cosines of its phases
  // if they are wanted.
  FASTVRF_INLINE void expand(Index task, Index i, Range cols, T* squares, T* cosines) const {
    const Matrix<T> own = facts(task), other = facts_of(task, cols);
    const T norm = own(kSquare, i), reach = Points::reach_of(norm);
    const bool meets_itself = !r_.x2 && cols.begin <= i && i < cols.end;
    if (meets_itself) squares[i - cols.begin] *= 0;  // it is set apart, and keeps only a NaN
    Vec<T> nearest = splat(reach);
    for (Index j = 0; j < cols.size(); j += W) {
      const Vec<T> square = norm + load(&other(kSquare, j)) - 2 * load(squares + j);
      nearest = square < nearest ? square : nearest;
      store(squares + j, square < 0 ? Vec<T>{} : square);
    }
    for (Index j = 0; cosines && j < cols.size(); j += W) {
      store(cosines + j, Points::wave_between(own, i, other, j).value);
    }
    if (reach > 1 && any_lane<T>(nearest < reach)) mend(task, i, cols, squares, cosines);
    if (meets_itself) squares[i - cols.begin] *= 0;
  }

  // Takes the pairs that have canceled from direct differences.
  [[gnu::noinline]] void mend(Index task, Index i, Range cols, T* squares, T* cosines) const {
    const Matrix<T> own = facts(task), other = facts_of(task, cols);
    for (Index j = 0; j < cols.size(); j += W) {
      Vec<T> square = load(squares + j), phase;
      const Bits<T> canceled = has_canceled<T>(square, own(kSquare, i) + load(&other(kSquare, j)));
      if (!any_lane<T>(canceled)) continue;
      subtract(task, i, cols.begin + j, canceled, &square, &phase);
      store(squares + j, square);
      if (cosines) store(cosines + j, canceled ? wave_of(phase).value : load(cosines + j));
    }
  }

  // Turns a strip's squared distances into covariances.
  void finish(const Matrix<T> strip, const T* waves) const {
    const Index count = strip.rows * strip.row_stride, padded = round_up(count, kInStep * W);
    for (Index k = count; k < padded; k += W) store(strip.data + k, Vec<T>{});
    profile_(strip.data, padded);
    const bool are_phases = narrow();
    for (Index k = 0; waves && k < count; k += W) {
      const Vec<T> value = load(strip.data + k), wave = load(waves + k);
      store(strip.data + k, value * (are_phases ? Points::wave_under(value, wave).value : wave));
    }
    fill(strip.block(0, strip.cols, strip.rows, strip.row_stride - strip.cols), T(0));
  }

  // The next vectors' roots are taken while these go through the rest of the formula.
  template <class Profile>
  static void apply_profile(T* squares, Index count) {
    using Some = Lockstep<T, kInStep>;
    constexpr Index kStep = kInStep * W;
    Some next = Profile::template argument<T>(Some::from(squares));
    for (Index k = 0; k < count; k += kStep) {
      const Some s = next;
      next = Profile::template argument<T>(Some::from(squares + least(k + kStep, count - kStep)));
      Profile::template at<T>(Some::from(squares + k), s).value.write_to(squares + k);
    }
  }

  const Index m_, width_;
  const bool by_dots_;
  const Packed<T> packed_;
  void (*const profile_)(T*, Index);
};

}  // namespace
}  // namespace fastvrf
