// A consumer warpgroup: five products for each step, with dK and dV in registers throughout.
//
// S and dP have a row for each key, so that P and dS come out of the accumulators already laid out
// as the left operands of dV += P dO and dK += dS Q. Only dQ = dS' K needs dS the other way round,
// and for all the block's keys, so dS also passes through shared memory.
#pragma once

#include "attention-backward/probabilities.cuh"
#include "attention-backward/products.cuh"
#include "common/ptx/bulk.cuh"
#include "common/ptx/tma.cuh"

namespace cookbook::attention_backward {

struct Consumer {
  // A general mask leaves no registers for a late dQ.
  static constexpr bool kLateDq = Config::kLateDq && Mask::kKind != MaskKind::kGeneral;

  const Problem& problem;
  Shared& shared;
  const int index;
  Cursor<kParcelTurns> turn;
  KeyRing keys = shared.key_ring();
  QueryRing queries = shared.query_ring();
  uint32_t ds_parity = 0;

  __device__ Parcel& open_parcel() {
    shared.parcel_open[turn.slot()].wait(turn.parity());
    return shared.parcels[turn.slot() < kWriters ? turn.slot() : turn.slot() - kWriters];
  }

  __device__ void send_parcel() {
    ptx::fence_async_proxy();
    arrive_as_warp(shared.parcel_packed[turn.slot()].address());
    turn.advance(kConsumers);
  }

  __device__ __forceinline__ void share_ds(const Slice (&ds)[kSlices]) {
    shared.ds_read.wait(ds_parity ^ 1);
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      const uint32_t square = shared.ds.address(index * kPanel, i / kSlicesPerPanel * kPanel);
      store_slice(square, i % kSlicesPerPanel, ds[i]);
    }
    ptx::fence_async_proxy();
    arrive_as_warp(shared.ds_written.address());
  }

  __device__ __forceinline__ void start_dq(float (&dq)[kSquareShare]) {
    shared.ds_written.wait(ds_parity);
    ds_parity ^= 1;
    start_query_gradient(dq, shared.ds, shared.k[keys.slot()], index);
  }

  // Waits for dQ, which has kLater products queued behind it.
  template <int kLater>
  __device__ __forceinline__ void await_dq(float (&dq)[kSquareShare]) {
    ptx::wgmma_wait<kLater>();
    ptx::pin(dq);
    arrive_as_warp(shared.ds_read.address());
  }

  __device__ __forceinline__ void send_dq(float (&dq)[kSquareShare], const Item& item,
                                          const Step& step) {
    Parcel& parcel = open_parcel();
    if (problem.finishes_dq(item, step)) {
      if (item.key_tile > 0) {
        add_sums(dq, parcel.vectors);
        if constexpr (Config::kDiscardSums) {
          const float* sum = problem.dq_sum(problem.tile_index(item, step) * kConsumers + index);
          ptx::discard_line(sum + thread_in_group() * kSquareShare);
        }
        __syncwarp();
      }
      store_square(parcel.square(0), dq, problem.gradient_scale);
    } else {
      store_sums(parcel.vectors, dq);
    }
    send_parcel();
  }

  // Leaves P in `p` and dS in `ds`. With kOwesDq, it also sees to the `previous` step's dQ.
  template <bool kOwesDq>
  __device__ __forceinline__ void recompute(Scores& p, Scores& ds, const Item& item,
                                            const Step& step, const Step& previous,
                                            const Visibility& visibility) {
    constexpr int kStaggerBarrier = 1, kBoth = kConsumers * ptx::kWarpgroupThreads;
    constexpr bool kHasBias = Mask::kKind == MaskKind::kGeneral;
    constexpr bool kEarlyTerms = Config::kEarlyTerms && !kHasBias;
    constexpr bool kStagger = Config::kStagger && !kHasBias;
    const int slot = queries.slot(), row = index * kPanel;
    const RowTerms& terms = shared.row_terms[slot];
    const auto start_dp = [&] {
      constexpr Into kInto = kEarlyTerms ? Into::kAccumulate : Into::kOverwrite;
      start_scores<kInto>(ds, shared.v[keys.slot()], row, shared.grad_out[slot]);
    };

    Scores bias;
    if constexpr (kHasBias)
      load_bias(bias, problem, item.batch, step, item.key_tile * kKeyTile + row);
    Exponents exponents;
    if constexpr (kEarlyTerms && !kOwesDq) spread(ds, terms.minus_delta), ptx::pin(ds);
    if constexpr (kEarlyTerms) exponents.load(terms);

    float dq[kSquareShare];
    if constexpr (kOwesDq) start_dq(dq);
    // The first consumer cannot arrive twice in a row: its dQ needs the second one's dS.
    if (kStagger && index == 1) ptx::named_barrier_sync(kStaggerBarrier, kBoth);
    start_scores<Into::kOverwrite>(p, shared.k[keys.slot()], row, shared.q[slot]);
    if constexpr (kOwesDq) {
      await_dq<1>(dq);
      send_dq(dq, item, previous);
      if constexpr (kEarlyTerms) spread(ds, terms.minus_delta), ptx::pin(ds);
    }
    if constexpr (!kHasBias) start_dp();
    if (kStagger && index == 0) ptx::named_barrier_arrive(kStaggerBarrier, kBoth);

    ptx::wgmma_wait<kHasBias ? 0 : 1>();
    ptx::pin(p);
    if constexpr (kHasBias) {
      exponentiate_exactly(p, terms, problem.scale, [&](int i) { return bias[i]; });
      ptx::pin(p);
      start_dp();  // only now, since it takes the bias's registers
    } else {
      if constexpr (!kEarlyTerms) exponents.load(terms);
      exponents.apply(p, terms, problem.scale);
    }
    visibility.hide(p, step.query_tile * kQueryTile);
    ptx::pin(p);

    // dS lacks the scale, which is applied once to the finished dQ and dK.
    ptx::wgmma_wait<0>();
    ptx::pin(ds);
#pragma unroll
    for (int i = 0; i < kScoreShare; ++i) {
      ds[i] = p[i] * (kEarlyTerms ? ds[i] : ds[i] + term_of(terms.minus_delta, i));
    }
  }

  template <bool kOwesDq>
  __device__ __forceinline__ void take_step(KeyGradient& dk, KeyGradient& dv, const Item& item,
                                            const Step& step, const Step& previous,
                                            const Visibility& visibility) {
    const int slot = queries.slot();
    queries.wait_until_full();
    Scores p, ds;
    recompute<kOwesDq>(p, ds, item, step, previous, visibility);
    Slice rounded_p[kSlices], rounded_ds[kSlices];
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      round_slice(rounded_p[i], p + 8 * i);
      round_slice(rounded_ds[i], ds + 8 * i);
    }

    start_key_gradient(dv, rounded_p, shared.grad_out[slot]);
    share_ds(rounded_ds);
    start_key_gradient(dk, rounded_ds, shared.q[slot]);
    float dq[kSquareShare];
    if constexpr (!kLateDq) start_dq(dq);
    ptx::wgmma_wait<kLateDq ? 0 : 1>();
    arrive_as_warp(queries.empty(slot));
    queries.advance();
    if constexpr (!kLateDq) {
      await_dq<0>(dq);
      send_dq(dq, item, step);
    }
    ptx::pin(dk);
    ptx::pin(dv);
  }

  __device__ __forceinline__ void take_steps(KeyGradient& dk, KeyGradient& dv, const Item& item) {
    const int first_key = item.key_tile * kKeyTile + index * kPanel;
    Step step = problem.first_step(item);
    Visibility visibility(problem, item.batch, step.head, first_key);
    keys.wait_until_full();
    if constexpr (kLateDq) take_step<false>(dk, dv, item, step, step, visibility);
#pragma unroll 1
    for (int done = kLateDq; done < item.steps; ++done) {
      const Step previous = step;
      if (done > 0) step = problem.after(item, previous);
      if (Mask::kKind == MaskKind::kKeys && step.head != previous.head) {
        visibility = Visibility(problem, item.batch, step.head, first_key);
      }
      take_step<kLateDq>(dk, dv, item, step, previous, visibility);
    }
    float dq[kSquareShare];
    if constexpr (kLateDq) {
      start_dq(dq);
      await_dq<0>(dq);
    }
    arrive_as_warp(keys.empty(keys.slot()));
    keys.advance();
    if constexpr (kLateDq) send_dq(dq, item, step);
  }

  __device__ __forceinline__ void take_item(const Item& item) {
    KeyGradient dk = {}, dv = {};
    if (item.steps > 0) take_steps(dk, dv, item);
#pragma unroll
    for (int panel = 0; panel < kHeadPanels; ++panel) {
      const Parcel& parcel = open_parcel();
      store_square(parcel.square(0), dk + panel * kSquareShare, problem.gradient_scale);
      store_square(parcel.square(1), dv + panel * kSquareShare, 1);
      send_parcel();
    }
  }

  __device__ __forceinline__ void run() {
    // The shuffles let the compiler keep what follows from an item in uniform registers.
    const auto uniform = [](int value) { return __shfl_sync(~0u, value, 0); };
    for (ItemRing items = shared.item_ring();; items.advance()) {
      items.wait_until_full();
      const auto [batch, kv_head, key_tile, steps] = shared.items[items.slot()];
      const Item item = {uniform(batch), uniform(kv_head), uniform(key_tile), uniform(steps)};
      arrive_as_warp(items.empty(items.slot()));
      if (item.steps < 0) break;
      take_item(item);
    }
  }
};

}  // namespace cookbook::attention_backward
