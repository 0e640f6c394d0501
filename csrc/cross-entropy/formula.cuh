// The loss of one row of logits, and its gradient.
//
// With p = softmax(x), V classes, the target t and the smoothing s, the row is compared with the
// distribution q = (1 - s) * onehot(t) + s / V. The loss is -sum(q * log p), and its gradient p -
// q.
#pragma once

#include <cassert>

#include "common/rows/online.cuh"
#include "common/rows/rows.cuh"

namespace cookbook::cross_entropy {

using namespace rows;

using Element = ELEMENT;
constexpr int kLanes = kLanesOf<Element>;
constexpr int kIgnored = -1;

struct Targets {
  const int64_t* classes;
  int64_t ignore_index;
  float smoothing;

  // The row's target, or kIgnored. A class that does not exist stops the kernel, as in PyTorch.
  __device__ __forceinline__ int checked(int64_t target, int width) const {
    if (target == ignore_index) return kIgnored;
    const bool target_is_a_class = 0 <= target && target < width;
    assert(target_is_a_class);
    return target_is_a_class ? target : kIgnored;
  }

  __device__ __forceinline__ int64_t of(unsigned row, int count) const {
    return row < count ? classes[row] : ignore_index;
  }

  // log p = x - max - log(sum). `mean_gap`, the mean of max - x, counts only with smoothing.
  __device__ __forceinline__ float loss(MaxAndSum row, float at_target, float mean_gap) const {
    const float gap = row.max - at_target;
    return logf(row.sum) + (smoothing > 0 ? (1 - smoothing) * gap + smoothing * mean_gap : gap);
  }
};

// A thread's sum of max - x, kept relative to its running maximum: a plain sum of large logits
// would round their differences away.
struct Gaps {
  float sum = 0;
  int count = 0;

  __device__ __forceinline__ float below(float old_max, float max) const {
    return count ? fmaf(count, max - old_max, sum) : 0;
  }

  __device__ __forceinline__ void absorb(float x, float old_max, float max) {
    sum = below(old_max, max) + (max - x), ++count;
  }

  template <class Share, class Held>
  __device__ __forceinline__ void absorb(const Share& share, Held& held, float old_max, float max) {
    sum = below(old_max, max);
    held.keep_packed();
    share.for_each([&](int slot, int lane) {
      if (share.has(slot, lane)) sum += max - held(slot, lane), ++count;
    });
  }
};

// `scale` times the gradient, for the elements of one row.
class Gradient {
 public:
  __device__ __forceinline__ Gradient(MaxAndSum row, int target, int width, float smoothing,
                                      float scale)
      : max_(row.max),
        target_(target),
        per_exp_(scale / row.sum),
        elsewhere_(scale * smoothing / width),
        at_target_(scale * (1 - smoothing) + elsewhere_) {}

  __device__ __forceinline__ float operator()(float x, int column) const {
    return exp_below(x, max_) * per_exp_ - (column == target_ ? at_target_ : elsewhere_);
  }

 private:
  float max_;
  int target_;
  float per_exp_, elsewhere_, at_target_;
};

}  // namespace cookbook::cross_entropy
