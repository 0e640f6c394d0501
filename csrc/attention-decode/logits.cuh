// From the products Q Kᵀ to the softmax's logits: the scale, the cap, the caller's mask and each
// row's window. A hidden key's logit is -inf.
#pragma once

#include <cmath>

#include "attention-decode/fragments.cuh"
#include "common/ptx/exp2.cuh"

namespace cookbook::decode {

class Logits {
 public:
  __device__ __forceinline__ Logits(const Arguments& a, const Job& job) : a_(a), job_(job) {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const int in_block = min(row_in_block(r), job.rows - 1);
      const Row row = job.row(a, in_block);
      seen_[r] = job.seen_by(a, in_block);
      mask_rows_[r] = a.mask.data + row.sequence * a.mask.batch_bytes +
                      row.head * a.mask.head_bytes + row.query * a.mask.query_bytes;
    }
    if constexpr (kMasked) fetch_mask(0);
  }

  // Tiles must come in order.
  __device__ __forceinline__ void make(Scores& scores, int tile) {
    scores.for_each([&](float& score, int, int) { score *= a_.scale; });
    if constexpr (kMasked) {
      apply_mask(scores);
      fetch_mask(tile + 1);
    } else if (a_.cap > 0) {
      apply_cap(scores);
    }
    const int first = first_key(tile);
    bool is_inside = true;
#pragma unroll
    for (const Range& seen : seen_)
      is_inside &= seen.begin <= first && first + kWarpKeys <= seen.end;
    if (__all_sync(kAllLanes, is_inside)) return;
    scores.for_each([&](float& score, int r, int c) {
      if (!seen_[r].holds(first + Scores::column(c))) score = -INFINITY;
    });
  }

 private:
  __device__ int first_key(int tile) const {
    return job_.first_key + tile * kTileKeys + warp_first_key();
  }

  // cap × tanh(x / cap). The hardware's own tanh has 11 good bits, too few under a cap of 50.
  __device__ __forceinline__ void apply_cap(Scores& scores) const {
    const float cap = a_.cap, to_exponent = __fdividef(2 * ptx::kLog2E, cap);
    scores.for_each([&](float& score, int, int) {
      score = cap - __fdividef(2 * cap, ptx::exp2(score * to_exponent) + 1);
    });
  }

  // A tile ahead, and nothing touches the entries until then, so that no warp waits for them.
  __device__ __forceinline__ void fetch_mask(int tile) {
    const int first = first_key(tile);
    const auto fetch = [&]<class Entry>(Entry) {
      entries_.for_each([&](uint32_t& entry, int r, int c) {
        const int key = first + Scores::column(c);
        const char* address = mask_rows_[r] + int64_t{key} * a_.mask.key_bytes;
        if (key < job_.keys.end) entry = *reinterpret_cast<const Entry*>(address);
      });
    };
    if (a_.mask.dtype == DType::kBool) return fetch(uint8_t{});
    if (a_.mask.dtype == DType::kFloat) return fetch(uint32_t{});
    fetch(uint16_t{});
  }

  __device__ __forceinline__ void apply_mask(Scores& scores) {
    const auto add = [&](auto bias_of) {
      scores.for_each([&](float& score, int r, int c) { score += bias_of(entries_.at(r, c)); });
    };
    if (a_.mask.dtype == DType::kFloat) return add([](uint32_t x) { return __uint_as_float(x); });
    if (a_.mask.dtype != DType::kBool) return add([](uint32_t x) { return unpack<Element>(x).x; });
    scores.for_each([&](float& score, int r, int c) {
      if (!entries_.at(r, c)) score = -INFINITY;
    });
  }

  const Arguments& a_;
  const Job& job_;
  Range seen_[kLaneRows];
  const char* mask_rows_[kLaneRows];
  Fragments<kWarpKeys, uint32_t> entries_;
};

}  // namespace cookbook::decode
