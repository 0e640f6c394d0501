// An additive mask, for scores that have a row for each key: the other way round from the mask's.
#pragma once

#include "attention-backward/fragments.cuh"
#include "attention/mask_copy.cuh"

namespace cookbook::attention_backward {

// A warp's 16 keys, for each query of a tile.
constexpr int kBiasRowBytes = 16 * sizeof(Element);
constexpr int kBiasStageBytes = Config::kStagesBias ? kQueryTile * kBiasRowBytes : 0;

// Hidden from the compiler, which would otherwise keep every address that follows from it in
// registers from one step to the next, and spill.
__device__ __forceinline__ int fresh_thread() {
  int thread = thread_in_group();
  asm volatile("" : "+r"(thread));
  return thread;
}

// Each warp copies its entries into shared memory a step ahead, and ldmatrix transposes them. The
// entries must be of the element type, in rows of whole, aligned pieces of 16 bytes.
struct StagedBias {
  const Problem& problem;
  const Item& item;
  uint32_t stage;
  int first_key;  // of the warpgroup

  __device__ __forceinline__ void fetch(const Step& step) const {
    const Mask& mask = problem.mask;
    const int thread = fresh_thread(), lane = thread % 32, piece = lane % 2;
    const int key = first_key + thread / 32 * 16 + piece * 8;
    const int query = step.place * kQueryTile + lane / 2;
    const int rows = key < mask.keys && step.place >= 0 ? mask.queries - query : 0;
    const char* from =
        mask.of_head(item.batch, step.head) + query * mask.query_bytes + key * sizeof(Element);
    ptx::wait_for_copies<0>();
    __syncwarp();
#pragma unroll
    for (int row = 0; row < kQueryTile; row += 16, from += 16 * mask.query_bytes) {
      copy_mask_piece(mask, address(lane / 2, piece) + row * kBiasRowBytes, from, row < rows);
    }
    ptx::commit_copies();
  }

  // Turns scores into logits.
  __device__ __forceinline__ void add_to(Scores& scores) const {
    const int lane = threadIdx.x % 32;
    ptx::wait_for_copies<0>();
    __syncwarp();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      Slice pairs;
      ptx::load_matrices_transposed(
          pairs, address(lane / 16 * 8 + lane % 8, lane / 8 % 2) + slice * 16 * kBiasRowBytes);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float2 pair = unpack<Element>(pairs[i / 2]);
        scores[8 * slice + i] = fmaf(scores[8 * slice + i], problem.scale, i % 2 ? pair.y : pair.x);
      }
    }
  }

 private:
  // Swizzled, so that eight rows' pieces lie in different banks.
  __device__ __forceinline__ uint32_t address(int row, int piece) const {
    return stage + row * kBiasRowBytes + (piece ^ row / 4 % 2) * 16;
  }
};

template <class T>
__device__ __forceinline__ void load_bias_as(Scores& bias, const Problem& problem, int batch,
                                             const Step& step, int first_key) {
  // Past either end any value will do, since P is zero there; so stay on the last one.
  const Mask& mask = problem.mask;
  const char* of_key[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int key = min(own_key(first_key, row), mask.keys - 1);
    of_key[row] = mask.of_head(batch, step.head) + key * mask.key_bytes;
  }
  const int first_query = step.place * kQueryTile + own_column();
#pragma unroll
  for (int i = 0; i < kScoreShare; ++i) {
    const int query = min(first_query + score_column(i), mask.queries - 1);
    bias[i] = float(mask.entry<T>(of_key[score_row(i)], query, 0));
  }
}

// Any other mask is read an entry at a time, into as many registers as the scores take.
__device__ __forceinline__ void load_bias(Scores& bias, const Problem& problem, int batch,
                                          const Step& step, int first_key) {
  if (problem.mask.dtype == DType::kFloat)
    return load_bias_as<float>(bias, problem, batch, step, first_key);
  load_bias_as<Element>(bias, problem, batch, step, first_key);
}

// The mask's gradient is dS. Each warp reads its own rows of that back, transposed, with the keys
// in such an order that a lane gets four neighbours and a query's four lanes fill a sector.
__device__ __forceinline__ void store_mask_gradient(const Problem& problem, const Item& item,
                                                    const Step& step, const ScoreTile& ds,
                                                    int consumer) {
  if constexpr (!Config::kMaskGradient) return;
  const Rows& to = problem.mask_gradient;
  const int thread = fresh_thread(), lane = thread % 32;
  const int warp_row = consumer * kPanel + thread / 32 * 16;
  const int read_row = warp_row + lane % 8 / 2 * 4 + lane / 8 % 2 * 2 + lane % 2;
  const int key = item.key_tile * kKeyTile + warp_row + lane % 4 * 4;
  const int query = step.place * kQueryTile + lane / 4;
  const int rows = key < to.columns ? problem.whole.queries - query : 0;
  Element* entry = reinterpret_cast<Element*>(to.vector(item.batch, step.head, query, 0)) + key;
#pragma unroll
  for (int row = 0; row < kQueryTile; row += 16, entry += 16 * to.stride[2]) {
    Slice keys;
    ptx::load_matrices_transposed(keys,
                                  ds.address(0, row / kPanel * kPanel) +
                                      swizzled_offset(read_row, row % kPanel / 8 + lane / 16));
    if (row < rows) *reinterpret_cast<uint2*>(entry) = {keys[0], keys[1]};
    if (row + 8 < rows) *reinterpret_cast<uint2*>(entry + 8 * to.stride[2]) = {keys[2], keys[3]};
  }
}

}  // namespace cookbook::attention_backward
