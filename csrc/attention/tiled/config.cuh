// The switches of the tiled kernel. Each rung of the ladder changes one of them.
#pragma once

// clang-format off
#ifndef COMPLETE
#define COMPLETE 0
#endif
#ifndef CAP_OR_DROPOUT
#define CAP_OR_DROPOUT 0
#endif
// clang-format on

#include "attention/arguments.cuh"
#include "attention/arithmetic.cuh"
#include "attention/features.cuh"

namespace cookbook::attention {

enum class Layout { plain, padded, swizzled };

struct Config {
  static constexpr int kHeadDim = HEAD_DIM;

  // What the shipped kernel does beyond the lesson; in the rungs it all compiles to nothing. Each
  // of these covers several features, which it tells apart at run time, so that builds are few.
  static constexpr bool kComplete = COMPLETE;  // row statistics, and values of their own width
  static constexpr bool kBanded = Features::kWindow;  // a window, packed sequences and sinks
  static constexpr bool kCapOrDropout = CAP_OR_DROPOUT;

  // Wide heads, masks and features need registers that the switches below would otherwise spend.
  static constexpr bool kRoomy = kHeadDim == 64 && Mask::kKind == MaskKind::kNone && !kBanded;

  static constexpr int kWarps = WARPS;

  // Keys in a tile at head size 64. Wider heads take fewer, so that a tile keeps its bytes.
  static constexpr int kKeys = KEY_TILE * 64 / kHeadDim;

  // A row of 128 bytes spans all 32 banks, so the eight rows of one ldmatrix collide. Padding
  // shifts each row by 16 bytes; a swizzle permutes the row's 16-byte chunks and wastes nothing.
  // Bank conflicts should all but vanish.
  static constexpr Layout kLayout = Layout::TILE_LAYOUT;

  // A plain copy holds the block until the tile arrives. cp.async fetches the next tile into a
  // second buffer while this one is multiplied, so long_scoreboard stalls should fall.
  static constexpr bool kAsyncCopy = ASYNC_COPY;

  // A rolled loop computes its addresses and branches at every step, and Q Kᵀ waits for each
  // ldmatrix in turn. Unrolled, the addresses are constants and the loads overlap the products:
  // instructions should fall.
  static constexpr bool kUnroll = UNROLL;

  // Only a tile that crosses the last key or the diagonal has scores to hide. Skipping the
  // comparisons elsewhere removes instructions.
  static constexpr bool kMaskEdgesOnly = MASK_EDGES_ONLY;

  // exp(scale × (s - max)) is a subtraction, a product and an exp2. With scale × max formed once
  // for the row, it is one FMA and an exp2.
  static constexpr bool kFoldScale = FOLD_SCALE;

  // Softmax needs an offset near the row's maximum, not the maximum. Moving it only when a score
  // outgrows it saves most tiles their shuffles and the rescaling of the output.
  static constexpr bool kLazyRescale = LAZY_RESCALE;

  // Blocks of 16 query rows for each warp. With two, every fragment of K and V feeds two products,
  // which halves the traffic from shared memory and doubles the accumulators.
  static constexpr int kRowBlocks =
      Mask::kKind == MaskKind::kGeneral || (kCapOrDropout && kHeadDim > 64) ? 1 : ROW_BLOCKS;

  // Q is the same for every tile, so its fragments can stay in registers.
  static constexpr bool kQueryInRegisters = QUERY_IN_REGISTERS && kRoomy;

  // A product with a matrix of ones sums the rows of P on the tensor cores, in place of one
  // addition for each score.
  static constexpr bool kTensorSums = TENSOR_SUMS;

  // __launch_bounds__ makes the compiler fit its registers to this many blocks on an SM. More
  // warps then cover each other's waits, and occupancy should rise.
  static constexpr int kMinBlocks = kRoomy ? MIN_BLOCKS : 1;

  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kWarpRows = 16 * kRowBlocks;
  static constexpr int kRows = kWarps * kWarpRows;
  static constexpr int kStages = kAsyncCopy ? 2 : 1;
};

static_assert(Config::kBanded || !Config::kCapOrDropout);

// The argument of `#pragma unroll` for the loops that kUnroll governs.
constexpr int kUnrollFactor = Config::kUnroll ? 64 : 1;

}  // namespace cookbook::attention
