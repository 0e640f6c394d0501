// What is fixed when the portable backward kernel is compiled. Each rung changes one switch.
#pragma once

// Causality, a window and no limit at all are the same band here, whose edges come at run time.
#define WINDOW 1

#include "attention/arguments.cuh"
#include "attention/arithmetic.cuh"

namespace cookbook::attention_backward {

using attention::Element;
using attention::kAllLanes;
using attention::kWarp;
using attention::Matrices;

struct Config {
  static constexpr int kHeadDim = HEAD_DIM;
  // A mask of keys needs no kernel of its own.
  static constexpr bool kHasBias = Mask::kKind == MaskKind::kGeneral;
  static constexpr bool kCapOrDropout = CAP_OR_DROPOUT;
  static constexpr bool kIsCrowded = kHasBias || kCapOrDropout;  // in its registers

  // One atomic addition of a warp touches 8 rows of dQ, and half of a 32-byte sector in each. The
  // sums are scratch memory, so they may as well lie in the order of the registers: then it touches
  // 4 whole sectors of one line, and L2 has half the work.
  static constexpr bool kCoalescedSums = COALESCED_SUMS;

  // A block that waits for each tile leaves the tensor cores idle meanwhile. Here the next Q and dO
  // arrive during this step's products, so long_scoreboard stalls should fall.
  static constexpr bool kPrefetch = PREFETCH;

  // Blocks of 16 keys for each warp. With two, every fragment of Q and dO feeds two products, and
  // traffic from shared memory should fall. Only heads of 64 leave the registers for it.
  static constexpr int kKeyBlocks = kHeadDim == 64 && !kIsCrowded ? KEY_BLOCKS : 1;
};

constexpr int kHeadDim = Config::kHeadDim;
constexpr int kKeyBlocks = Config::kKeyBlocks;

constexpr int kKeyTile = 128;
constexpr int kQueryTile = 64;
constexpr int kWarpKeys = 16 * kKeyBlocks;
constexpr int kWarps = kKeyTile / kWarpKeys;
constexpr int kThreads = kWarps * kWarp;

// dK, dV and V fill 160 of a thread's 255 registers. So a warp holds the scores of only one strip
// of the tile's queries, and dP of only one slice of that strip.
constexpr int kStrip = kKeyBlocks == 2 || Config::kIsCrowded ? 16 : kQueryTile;
constexpr int kSlice = 16;

// Each warp computes one piece of a step's dQ.
constexpr int kPieceRows = 32;
constexpr int kPiecesDown = kQueryTile / kPieceRows;
constexpr int kPieceColumns = kHeadDim / (kWarps / kPiecesDown);

constexpr int kChunk = 8;  // elements in 16 bytes, which is how everything moves

}  // namespace cookbook::attention_backward
