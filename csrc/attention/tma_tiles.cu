// Hopper's two new units, in the plainest loop that uses them. With cp.async every thread works
// out addresses and issues a copy for each 16 bytes; with TMA one thread asks for a whole tile, and
// the hardware swizzles it and fills its edges with zeros. WGMMA=1 then replaces ldmatrix and
// mma.sync by wgmma, which reads its operands straight from shared memory and is the only way to
// the tensor cores' full rate. Instructions executed should fall at both steps.
//
// The tiles and the arithmetic are the parent's, and the output now leaves through TMA too. The
// code is written anew, on the headers that all Hopper rungs share, so a little of the first
// step's gain may be the rewrite's.
#include "attention/hopper/arguments.cuh"
#include "attention/hopper/epilogue.cuh"
#include "attention/hopper/masking.cuh"
#include "attention/hopper/products.cuh"
#include "common/ptx/barrier.cuh"
#include "common/ptx/mma.cuh"

namespace cookbook::hopper {

// Whether the products are wgmma, by four warps together, or mma.sync, by each warp alone.
constexpr bool kUsesWgmma = WGMMA;
constexpr int kThreads = Config::kConsumers * ptx::kWarpgroupThreads;
constexpr int kBlockRows = Config::kConsumers * kRowTile;
constexpr int kStages = 2;

static_assert(kPanels == 1 && (kUsesWgmma || Config::kQueriesInRegisters));

struct Shared {
  char queries[Config::kConsumers][kQueryTileBytes];
  char keys[kStages][kKeyTileBytes];
  char values[kStages][kKeyTileBytes];
  uint64_t queries_landed;
  uint64_t stage_landed[kStages];
};

// mma.sync lays out its 16x8 results just as wgmma lays out each 8 columns of its own.
__device__ __forceinline__ void mma_16x16(float* d, const uint32_t (&a)[4],
                                          const uint32_t (&b)[4]) {
  using Block = float[4];
  ptx::mma_16x8x16<Element>(*reinterpret_cast<Block*>(d), a, b[0], b[1]);
  ptx::mma_16x8x16<Element>(*reinterpret_cast<Block*>(d + 4), a, b[2], b[3]);
}

__device__ __forceinline__ void compute_scores(Scores& scores, const Queries& queries,
                                               uint32_t keys) {
  if constexpr (kUsesWgmma) {
    ptx::wgmma_fence();
    start_scores(scores, queries, tile_address(keys));
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(scores);
  } else {
#pragma unroll
    for (float& score : scores) score = 0;
#pragma unroll
    for (int step = 0; step < kHeadSteps; ++step) {
#pragma unroll
      for (int key = 0; key < Config::kKeyTile; key += kStep) {
        uint32_t b[4];
        ptx::load_matrices(b, keys + swizzled_offset(key + lane() % 8 + lane() / 16 * 8,
                                                     2 * step + lane() / 8 % 2));
        mma_16x16(&scores[key / 2], queries.fragments[step], b);
      }
    }
  }
}

__device__ __forceinline__ void accumulate_output(Output& output, Weights& weights,
                                                  uint32_t values) {
  if constexpr (kUsesWgmma) {
    ptx::pin(output);
    pin(weights);
    ptx::wgmma_fence();
    start_output(output, weights, tile_address(values));
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(output);
  } else {
#pragma unroll
    for (int key = 0; key < Config::kKeyTile; key += kStep) {
#pragma unroll
      for (int step = 0; step < kHeadSteps; ++step) {
        uint32_t b[4];
        ptx::load_matrices_transposed(
            b, values + swizzled_offset(key + lane() % 16, 2 * step + lane() / 16));
        mma_16x16(&output[8 * step], weights[key / kStep], b);
      }
    }
  }
}

__global__ void __launch_bounds__(kThreads) attention(const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(kSwizzleAlignment) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const auto address = ptx::shared_address;

  const int warp = ptx::warp_index(), keys = arguments.mask.keys;
  const int blocks_in_head = ceil_div(arguments.mask.queries, kBlockRows);
  const int flat_head = blockIdx.x / blocks_in_head;
  const int batch = flat_head / arguments.heads, head = flat_head % arguments.heads;
  const int first_row = blockIdx.x % blocks_in_head * kBlockRows;
  const int tiles = ceil_div(keys, Config::kKeyTile);

  const auto request = [&](int tile) {
    const int stage = tile % kStages, key = tile * Config::kKeyTile;
    const uint32_t landed = address(&shared.stage_landed[stage]);
    ptx::barrier_expect_bytes(landed, 2 * kKeyTileBytes);
    KeySource{{arguments.keys, batch, head}, key}.load(address(shared.keys[stage]), landed);
    ValueSource{{arguments.values, batch, head}, key}.load(address(shared.values[stage]), landed);
  };

  if (threadIdx.x == 0) {
    const uint32_t landed = address(&shared.queries_landed);
    ptx::barrier_init(landed, 1);
    for (uint64_t& barrier : shared.stage_landed) ptx::barrier_init(address(&barrier), 1);
    ptx::fence_barrier_init();
    ptx::barrier_expect_bytes(landed, sizeof(shared.queries));
    for (int group = 0; group < Config::kConsumers; ++group) {
      QuerySource{{arguments.queries, batch, head}, first_row + group * kRowTile}.load(
          address(shared.queries[group]), landed);
    }
    request(0);
  }
  __syncthreads();
  ptx::barrier_wait(address(&shared.queries_landed), 0);

  const uint32_t query_tile = address(shared.queries[warp / 4]);
  const WarpRows rows{arguments.whole, batch, head, first_row + warp * kWarpRows};
  const Queries queries(query_tile, warp % 4);
  const WarpMask mask(arguments, rows, {keys, keys});
  Softmax softmax(arguments.scale);
  Output output = {};

#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    if (threadIdx.x == 0 && tile + 1 < tiles) request(tile + 1);
    const int stage = tile % kStages;
    ptx::barrier_wait(address(&shared.stage_landed[stage]), tile / kStages % 2);

    Scores scores;
    Weights weights;
    compute_scores(scores, queries, address(shared.keys[stage]));
    mask.apply(scores, tile * Config::kKeyTile);
    softmax.weigh<false>(scores, weights, output);
    accumulate_output(output, weights, address(shared.values[stage]));
    __syncthreads();  // the next request overwrites this stage
  }

  store_rows(arguments, output, softmax, rows, query_tile, warp % 4);
  wait_for_stored_rows();
}

void run(const Call& call) {
  const Tensor& q = call.inputs[0];
  const dim3 grid(q.size[0] * q.size[1] * ceil_div(q.size[2], kBlockRows));
  launch<attention>(call, {grid, kThreads, sizeof(Shared)}, Arguments::of(call));
}

}  // namespace cookbook::hopper

COOKBOOK_ENTRY(cookbook::hopper::run)
