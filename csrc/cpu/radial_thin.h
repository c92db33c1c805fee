// A radial gram and its gradients where one set has very few points. Copying and centering the
// whole of the other set would then cost more than direct differences do.
#pragma once

#include "parallel.h"
#include "product.h"
#include "profiles.h"

namespace fastvrf {
namespace {

template <class T>
bool is_thin(const Radial<T>& r) {
  constexpr Index kFewPoints = 4;
  return !r.frequencies && least(r.x.first.rows, (r.x2 ? r.x2 : r.x).first.rows) <= kFewPoints;
}

// The call with the few points as its x, and the many as its x2. The gram is symmetric in the two.
template <class T>
Radial<T> with_few_first(Radial<T> r) {
  if (!r.x2 || r.x.first.rows <= r.x2.first.rows) return r;
  std::swap(r.x, r.x2);
  std::swap(r.x_grad, r.x2_grad);
  for (Batch<T>* pairs : {&r.gram, &r.slopes, &r.grad}) *pairs = pairs->transposed();
  return r;
}

// An item of work is one part of a task's many points, which are copied a block at a time.
template <class T>
class ThinWorker {
 public:
  static constexpr Index kBlock = 16;  // a whole number of vectors at every width

  ThinWorker(const Radial<T>& r, Index parts)
      : r_(r),
        many_(r.x2 ? r.x2 : r.x),
        parts_(parts),
        few_(r.x.first.rows),
        d_(r.x.first.cols),
        copies_(1 + few_ + least(kBlock, many_.first.rows), d_) {}

 protected:
  static constexpr int W = kLanes<T>;

  // Calls work(first, points) for each block of the item's many points.
  template <class Work>
  void for_each_block(Index item, Work work) const {
    const Index task = item / parts_;
    copy_padded(r_.scales[task], copies_.view(1, d_));
    copy_padded(r_.x[task], copies_.view(0, 0).block(1, 0, few_, d_));
    const Range range = share(many_.first.rows, item % parts_, parts_, kBlock);
    for (Index first = range.begin; first < range.end; first += kBlock) {
      const Index count = least(kBlock, range.end - first);
      const Matrix<T> points = copies_.view(0, 0).block(1 + few_, 0, count, d_);
      copy_padded(many_[task].block(first, 0, count, d_), points);
      checkpoint(few_ * count * (d_ + W));
      work(first, points);
    }
  }

  const T* scales() const { return copies_.view(0, 0).data; }
  const T* few_point(Index i) const { return &copies_.view(0, 0)(1 + i, 0); }

  const Radial<T>& r_;
  const Batch<T>& many_;
  const Index parts_, few_, d_;

 private:
  const Scratch<T> copies_;
};

template <class T>
class ThinGram : ThinWorker<T> {
  using Worker = ThinWorker<T>;
  using Worker::r_, Worker::few_, Worker::d_, Worker::W;

 public:
  using Worker::Worker;

  void operator()(Index item) const {
    const Index task = item / this->parts_;
    const Matrix<T> gram = r_.gram[task], slopes = r_.slopes[task];
    this->for_each_block(item, [&](Index first, const Matrix<T> points) {
      for (Index j = 0; j < points.rows; j += W) {
        const Matrix<T> some = points.block(j, 0, least(W, points.rows - j), d_);
        for (Index i = 0; i < few_; ++i) {
          const auto [value, slope] = profile_(squares(this->few_point(i), some));
          put(value, gram.block(i, first + j, 1, some.rows));
          if (slopes) put(slope, slopes.block(i, first + j, 1, some.rows));
        }
      }
    });
    for (Index i = 0; slopes && !r_.x2 && i < few_; ++i) slopes(i, i) *= 0;  // a NaN stays
  }

 private:
  // The squared distances from one point to at most a vector of others.
  Vec<T> squares(const T* point, const Matrix<T> others) const {
    const T* scales = this->scales();
    Vec<T> sums[W] = {};
    for (Index j = 0; j < others.rows; ++j) {
      const T* other = &others(j, 0);
      for (Index begin = 0; begin < d_; begin += kDepth) {  // in runs, each from zero
        const Index end = least(begin + kDepth, d_);
        Vec<T> run = {};
        for (Index p = begin; p < end; p += W) {
          const Vec<T> lag = (load(point + p) - load(other + p)) * load(scales + p);
          run += lag * lag;
        }
        sums[j] += run;
      }
    }
    return join_each<T>(sums, sum_of<Vec<T>>);
  }

  static void put(Vec<T> values, const Matrix<T> row) {
    if (row.col_stride == 1) return store_some(row.data, values, row.cols);
    for (Index j = 0; j < row.cols; ++j) row(0, j) = values[j];
  }

  static auto profile_of(int index) {
    return Profiles::select(index, []<class Profile>(Profile) {
      return +[](Vec<T> square) { return profile_at<Profile, T>(square); };
    });
  }

  ValueAndSlope<Vec<T>> (*const profile_)(Vec<T>) = profile_of(r_.profile);
};

// With w = 2 grad ⊙ slopes, a pair adds w τ ⊙ scales² to the gradient of its first point, takes the
// same from that of its second, and adds w τ² ⊙ scales to that of the scales.
template <class T>
class ThinGradients : ThinWorker<T> {
  using Worker = ThinWorker<T>;
  using Worker::r_, Worker::many_, Worker::few_, Worker::d_, Worker::W;

 public:
  ThinGradients(const Radial<T>& r, Index parts, const Terms<T>& of_few, const Terms<T>& of_scales)
      : Worker(r, parts),
        of_few_(of_few),
        of_scales_(of_scales),
        width_(round_up(d_, W)),
        pulled_(least(Worker::kBlock, many_.first.rows), d_),
        totals_((1 + few_) * width_) {}

  void operator()(Index item) const {
    const Index task = item / this->parts_, part = item % this->parts_;
    const Matrix<T> of_many = (r_.x2 ? r_.x2_grad : r_.x_grad)[task];
    const Matrix<double> totals = {totals_.data(), 1 + few_, width_, width_, 1};
    fill(totals, 0.0);
    this->for_each_block(item, [&](Index first, const Matrix<T> points) {
      const Matrix<T> pulled = pulled_.view(points.rows, d_);
      for (Index i = 0; i < few_; ++i) {
        T weights[Worker::kBlock];
        for (Index j = 0; j < points.rows; ++j) {
          weights[j] = 2 * r_.grad[task](i, first + j) * r_.slopes[task](i, first + j);
        }
        pull(i, weights, points, pulled, totals);
      }
      copy(pulled, of_many.block(first, 0, points.rows, d_));
    });
    const Matrix<T> of_few = of_few_.of(task, part), of_scales = of_scales_.of(task, part);
    for (Index p = 0; p < d_; ++p) of_scales(0, p) = totals(0, p);
    for (Index i = 0; i < few_; ++i) {
      T* row = &of_few(i, 0);  // which with no x2 holds the points' share as second points
      for (Index p = 0; p < d_; ++p) row[p] = totals(1 + i, p) + (r_.x2 ? 0 : row[p]);
    }
  }

 private:
  // Adds the pairs of few point i. The totals have a row for the scales, and one for each such
  // point.
  void pull(Index i, const T* weights, const Matrix<T> points, const Matrix<T> pulled,
            const Matrix<double> totals) const {
    for (Index p = 0; p < d_; p += W) {
      const Vec<T> point = load(this->few_point(i) + p), scale = load(this->scales() + p);
      Vec<T> of_point = {}, of_scale = {};
      for (Index j = 0; j < points.rows; ++j) {
        const Vec<T> lag = point - load(&points(j, p)), term = weights[j] * (lag * scale);
        of_point += term;
        of_scale += term * lag;
        store(&pulled(j, p), (i ? load(&pulled(j, p)) : Vec<T>{}) - term * scale);
      }
      add_lanes(of_scale, &totals(0, p));
      add_lanes(of_point * scale, &totals(1 + i, p));
    }
  }

  static void add_lanes(Vec<T> terms, double* totals) {
    T lanes[W];
    store(lanes, terms);
    for (int lane = 0; lane < W; ++lane) totals[lane] += lanes[lane];
  }

  const Terms<T>&of_few_, &of_scales_;
  const Index width_;
  const Scratch<T> pulled_;
  const Buffer<double> totals_;
};

template <class T>
void radial_thin(const Radial<T>& given, int threads) {
  const Radial<T> r = with_few_first(given);
  const Index tasks = r.x.tasks, many = (r.x2 ? r.x2 : r.x).first.rows;
  const double work = 4.0 * tasks * (r.x.first.rows + 1) * (many + 4) * (r.x.first.cols + 16);
  threads = threads_for(work, threads);
  const Index parts =
      least(parts_to_balance(tasks, threads), ceil_div(many, ThinWorker<T>::kBlock));
  if (!r.grad) return parallel_for(tasks * parts, threads, [&] { return ThinGram<T>(r, parts); });
  const Terms<T> of_few(r.x_grad, parts), of_scales(r.scales_grad, parts);
  parallel_for(tasks * parts, threads,
               [&] { return ThinGradients<T>(r, parts, of_few, of_scales); });
  of_few.add_up(threads);
  of_scales.add_up(threads);
}

}  // namespace
}  // namespace fastvrf
