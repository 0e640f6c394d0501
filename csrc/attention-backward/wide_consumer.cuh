// A consumer warpgroup of wide.cu, and the shared memory of each of its passes.
#pragma once

#include "attention-backward/probabilities.cuh"
#include "attention-backward/products.cuh"
#include "common/ptx/reduce.cuh"

namespace cookbook::attention_backward {

// Which gradients a launch makes: dV; dK and dQ; or all three.
enum class Pass { kValues, kKeys, kBoth };

template <Pass kPass>
struct WideShared {
  static constexpr bool kMakesDk = kPass != Pass::kValues, kMakesDv = kPass != Pass::kKeys;
  static constexpr int kRoomForTiles = 224 * 1024;
  static constexpr int kExtraBytes = kMakesDk ? sizeof(ValueTile) + sizeof(ScoreTile) : 0;
  static constexpr int kStages = std::min<int>(3, (kRoomForTiles - sizeof(KeyTile) - kExtraBytes) /
                                                      (sizeof(QueryTile) + sizeof(GradOutTile)));
  using StageRing = Ring<kStages>;

  KeyTile k;
  QueryTile q[kStages];
  GradOutTile grad_out[kStages];
  // V and dS, where the pass needs them. An array cannot be empty.
  alignas(kSwizzleAlignment) char extra[std::max(kExtraBytes, 1)];
  RowTerms row_terms[kStages];
  Item item;
  Barrier keys_landed;
  typename StageRing::Barriers query_barriers, grad_out_barriers;
  ScoreBarriers ds_barriers;

  __device__ ValueTile& v() { return *reinterpret_cast<ValueTile*>(extra); }
  __device__ ScoreTile& ds() { return *reinterpret_cast<ScoreTile*>(extra + sizeof(ValueTile)); }
  __device__ StageRing query_ring() const {
    return StageRing(ptx::shared_address(&query_barriers));
  }
  __device__ StageRing grad_out_ring() const {
    return StageRing(ptx::shared_address(&grad_out_barriers));
  }

  __device__ void init_barriers() {
    static_assert(sizeof(WideShared) <= 227 * 1024,
                  "more shared memory than a Hopper block can have");
    ptx::barrier_init(keys_landed.address(), 1);
    query_ring().init(kConsumerWarps);
    grad_out_ring().init(kConsumerWarps);
    ds_barriers.init();
    ptx::fence_barrier_init();
  }
};

template <Pass kPass>
struct WideConsumer {
  using Shared = WideShared<kPass>;

  const Problem& problem;
  Shared& shared;
  const Item item;
  const int index;
  const int row = index * kPanel, first_key = item.key_tile * kKeyTile + row;
  Visibility visibility{problem, item, first_key};
  typename Shared::StageRing queries = shared.query_ring(), grad_outs = shared.grad_out_ring();
  uint32_t ds_parity = 0;

  __device__ static void release(typename Shared::StageRing& ring) {
    arrive_as_warp(ring.empty(ring.slot()));
    ring.advance();
  }

  __device__ __forceinline__ void start_dp(Scores& dp) {
    grad_outs.wait_until_full();
    start_scores<Into::kOverwrite>(dp, shared.v(), row, shared.grad_out[grad_outs.slot()]);
  }

  // Leaves P in `p`, as V was multiplied with it. The pass for dK alone also gets dS.
  __device__ __forceinline__ void recompute(Scores& p, Scores& ds, const Step& step) {
    constexpr bool kWithDs = kPass == Pass::kKeys;
    const RowTerms& terms = shared.row_terms[queries.slot()];
    Scores bias;
    if constexpr (kHasBias) load_bias(bias, problem, item.batch, step, first_key);
    visibility.fetch(problem, item, step, first_key);
    queries.wait_until_full();
    start_scores<Into::kOverwrite>(p, shared.k, row, shared.q[queries.slot()]);
    if constexpr (kWithDs && !kHasBias) start_dp(ds);

    const auto exponentiate = [&] {
      if constexpr (kHasBias) {
        exponentiate_exactly(p, terms, problem.scale, [&](int i) { return bias[i]; });
        ptx::pin(p);
        if constexpr (kWithDs) start_dp(ds);  // only now, since it takes the bias's registers
      } else {
        Exponents exponents;
        exponents.load(terms);
        exponents.apply(p, terms, problem.scale);
      }
      visibility.hide(p, step);
      mark_dropped(p, problem, terms, step, first_key);
    };
    ptx::wgmma_wait<kWithDs && !kHasBias>();
    ptx::pin(p);
    if constexpr (Features::kCap) problem.cap.apply(p);
    if constexpr (!(Features::kCap && kWithDs)) exponentiate();
    ptx::pin(p);

    if constexpr (kWithDs) {
      ptx::wgmma_wait<0>();
      ptx::pin(ds);
      release(grad_outs);
      if constexpr (Features::kCap) {
        differentiate_capped(p, ds, problem, terms, step, first_key, exponentiate);
      } else {
        differentiate(p, ds, problem, terms);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kScoreShare; ++i) p[i] = after_dropout(p[i], problem);
    }
  }

  // For Pass::kBoth, whose registers hold dP only beside the rounded P.
  __device__ __forceinline__ void differentiate_rounded(Scores& ds,
                                                        const Slice (&p)[kSlices]) const {
    static_assert(kPass != Pass::kBoth || !(Features::kCap || Features::kDropout));
    const RowTerms& terms = shared.row_terms[queries.slot()];
#pragma unroll
    for (int i = 0; i < kScoreShare; i += 2) {
      const float2 pair = unpack<Element>(p[i / 8][i / 2 % 4]);
      ds[i] = pair.x * (ds[i] + term_of(terms.minus_delta, i));
      ds[i + 1] = pair.y * (ds[i + 1] + term_of(terms.minus_delta, i + 1));
    }
  }

  // In deterministic mode each warp waits until all warps of the lower key tiles have added theirs.
  __device__ __forceinline__ void add_to_dq(const float (&dq)[kSquareShare], const Step& step,
                                            int piece) {
    const int number = problem.tile_index(item, step) * kPieces + piece;
    int* const count = problem.dq_counts + number;
    if (problem.deterministic) {
      while (ptx::load_acquire(count) < problem.rank(item, step) * kWarpsPerGroup) continue;
    }
    float4* const sums = reinterpret_cast<float4*>(problem.dq_sum(number));
#pragma unroll
    for (int i = 0; i < kSquareShare; i += 4) {
      ptx::add_four(sums + sum_vector_index(i / 4), {dq[i], dq[i + 1], dq[i + 2], dq[i + 3]});
    }
    if (problem.deterministic) {
      __threadfence();
      __syncwarp();
      if (ptx::elect_one()) ptx::increment_release(count);
    }
  }

  // dK is under way, and frees the queries when it ends. The consumers take the pieces in turn.
  __device__ __forceinline__ void make_dq(const Step& step) {
    constexpr bool kBothAtOnce = kPass == Pass::kKeys && kPieces == 2 * kConsumers;
    float first[kSquareShare], second[kSquareShare];
    shared.ds_barriers.written.wait(ds_parity);
    ds_parity ^= 1;
    start_query_gradient(first, shared.ds(), shared.k, index);
    ptx::wgmma_wait<1>();
    release(queries);
    if constexpr (kBothAtOnce)
      start_query_gradient(second, shared.ds(), shared.k, index + kConsumers);
    ptx::wgmma_wait<kBothAtOnce>();
    ptx::pin(first);
    add_to_dq(first, step, index);
    if (index + kConsumers < kPieces || kBothAtOnce) {
      if constexpr (!kBothAtOnce)
        start_query_gradient(second, shared.ds(), shared.k, index + kConsumers);
      ptx::wgmma_wait<0>();
      ptx::pin(second);
      add_to_dq(second, step, index + kConsumers);
    }
    arrive_as_warp(shared.ds_barriers.read.address());
  }

  __device__ __forceinline__ void take_step(KeyGradient& dk, ValueGradient& dv, const Step& step) {
    Scores p, ds;
    recompute(p, ds, step);
    if constexpr (Shared::kMakesDv) {
      Slice rounded_p[kSlices];
      round_scores(rounded_p, p);
      if constexpr (kPass == Pass::kBoth) {
        start_dp(ds);
      } else {
        release(queries);
        grad_outs.wait_until_full();
      }
      start_key_gradient(dv, rounded_p, shared.grad_out[grad_outs.slot()]);
      ptx::wgmma_wait<0>();
      ptx::pin(dv);
      release(grad_outs);
      if constexpr (kPass == Pass::kBoth) ptx::pin(ds), differentiate_rounded(ds, rounded_p);
    }
    if constexpr (Shared::kMakesDk) {
      Slice rounded_ds[kSlices];
      round_scores(rounded_ds, ds);
      start_key_gradient(dk, rounded_ds, shared.q[queries.slot()]);
      share_ds(shared.ds(), shared.ds_barriers, ds_parity, index, rounded_ds);
      store_mask_gradient(problem, item, step, shared.ds(), index);
      make_dq(step);
      ptx::pin(dk);
    }
  }

  // A gradient leaves through this consumer's rows of a spent tile.
  template <int kCount, class Staging>
  __device__ __forceinline__ void store(const CUtensorMap& map, const float (&gradient)[kCount],
                                        float factor, const Staging& staging) const {
    constexpr int kColumns = 2 * kCount;
#pragma unroll
    for (int column = 0; column < kColumns; column += kPanel) {
      store_square(staging.address(row, column), gradient + column / 2, factor);
    }
    ptx::fence_async_proxy();
    ptx::named_barrier_sync(kOwnBarrier + index, ptx::kWarpgroupThreads);
    if (thread_in_group() > 0) return;
    for (int column = 0; column < kColumns; column += kPanel) {
      problem.key_side(map, item, item.kv_head)
          .store(staging.address(row, column), first_key, column);
    }
    ptx::commit_stores();
  }

  __device__ __forceinline__ void run() {
    KeyGradient dk = {};
    ValueGradient dv = {};
    if (item.steps > 0) shared.keys_landed.wait(0);
    Step step = problem.step(item, 0);
#pragma unroll 1
    for (int done = 0; done < item.steps; ++done, step = problem.after(item, step))
      take_step(dk, dv, step);

    if constexpr (Shared::kMakesDk) {
      // The other consumer's last dQ reads these rows of K too.
      shared.ds_barriers.read.wait(ds_parity ^ 1);
      store(problem.dk, dk, problem.gradient_scale, shared.k);
    }
    if constexpr (kPass == Pass::kBoth) store(problem.dv, dv, 1, shared.v());
    if constexpr (kPass == Pass::kValues) store(problem.dv, dv, 1, shared.k);
    ptx::wait_for_store_reads<0>();
  }

  static constexpr int kOwnBarrier = 1;
};

}  // namespace cookbook::attention_backward
