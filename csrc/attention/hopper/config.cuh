// What one build of a Hopper attention kernel is specialised for. Each switch is a rung of the
// ladder; ops/attention/hopper_variants.py sets them and gives the reason for each tile size.
#pragma once

#include "attention/features.cuh"
#include "attention/mask.cuh"
#include "common/element.cuh"
#include "common/launch.cuh"
#include "common/tensor_map.cuh"

#ifndef LIFT_SINKS
#define LIFT_SINKS 1
#endif
#ifndef VALUE_SLOTS
#define VALUE_SLOTS 0
#endif
#ifndef FLUSH_TILES
#define FLUSH_TILES 0
#endif

namespace cookbook::hopper {

// How a warpgroup orders its two products and its softmax.
enum class Order {
  kSerial,      // Q K, wait, softmax, P V, wait
  kPaired,      // the next Q K and this P V together, one wait, softmax
  kOverlapped,  // as kPaired, but the softmax starts while P V still runs
};

// When the softmax looks for a new row maximum.
enum class Rescale {
  kAlways,
  kLazy,        // when a score has outgrown the old one by more than the headroom
  kOptimistic,  // when a weight has come out too large; that tile is then done again
};

struct Config {
  using Element = ELEMENT;
  static constexpr int kHeadDim = HEAD_DIM;
  static constexpr int kValueDim = VALUE_DIM;
  // Shared memory then holds one job's queries, not two, and the values have a ring of their own.
  static constexpr bool kWide = kHeadDim > 128;

  // Warpgroups that compute, 64 query rows each. More of them hide more of each other's waiting,
  // but each gets fewer registers: 112 a thread with four, 160 with three.
  static constexpr int kConsumers = CONSUMERS;
  // Keys that one step takes.
  static constexpr int kKeyTile = KEY_TILE;
  // Steps that the producer may run ahead.
  static constexpr int kKeySlots = KEY_SLOTS;
  static constexpr int kValueSlots = VALUE_SLOTS;

  // A block fills an SM, so nothing runs while a new one waits for its first tiles. A persistent
  // block stays for many jobs, and its producer fetches the next job during this one.
  static constexpr bool kPersistent = PERSISTENT;
  // Every wait for the tensor cores is a round trip in which the warpgroup does nothing. Pairing
  // halves the trips. Overlapping also starts the softmax early, and gains a little more, but it
  // overwrites the scores that kOptimistic needs for its second try.
  static constexpr Order kOrder = Order::ORDER;
  // Searching for the maximum and rescaling the output take more instructions than the weights
  // themselves. Lazy keeps a cheaper search and rarely rescales; optimistic drops the search too.
  static constexpr Rescale kRescale = Rescale::RESCALE;
  // Eight columns of ones beside V make the tensor cores sum each row of weights. That widens P V
  // by an eighth, and saves an addition for every score.
  static constexpr bool kTensorSums = TENSOR_SUMS;
  // A block may start while the previous kernel's last blocks still run. It sets up its barriers
  // and pulls its first tiles into the L2 cache, then waits for that kernel's results.
  static constexpr bool kOverlapLaunch = OVERLAP_LAUNCH;

  // A token passed round the consumers fixes the order in which they use the tensor cores. Two
  // consumers need that to stay out of step; four fall into such an order by themselves.
  static constexpr bool kTakeTurns = TAKE_TURNS;
  // Each consumer starts this much later than the one before, so that they do not all end a job,
  // and leave the tensor cores idle, at the same moment.
  static constexpr int kStaggerNs = STAGGER_NS;
  // One weight in this many comes from a polynomial, to spare the exponential unit; 0 for none.
  // It takes eight instructions in place of two, and instructions are scarcer than exponentials.
  static constexpr int kPolynomialEvery = POLYNOMIAL_EVERY;
  // Q K then reads only K from shared memory. The 16 registers do not fit with four consumers.
  static constexpr bool kQueriesInRegisters = QUERIES_IN_REGISTERS;

  // Beside one key that far outweighs the rest, their weights would round to zero in fp16. Such a
  // row's weights are scaled up: see Softmax::reference_for. bf16 has the range without it.
  static constexpr bool kLiftSinks = LIFT_SINKS && kIsFp16<Element>;
  // The most key tiles that the tensor cores sum at a stretch; 0 for no limit. See long_sums.cuh.
  static constexpr int kFlushTiles = FLUSH_TILES;
};

using Element = Config::Element;

constexpr int kRowTile = 64;   // query rows of a warpgroup: the height of a wgmma
constexpr int kWarpRows = 16;  // of which each warp holds
constexpr int kStep = 16;      // terms that one wgmma sums

// A head is stored as panels of 64 columns, since a swizzled row is 128 bytes.
constexpr int kPanelColumns = kSwizzleBytes / sizeof(Element);
constexpr int kPanels = ceil_div(Config::kHeadDim, kPanelColumns);
constexpr int kValuePanels = ceil_div(Config::kValueDim, kPanelColumns);
constexpr int kQueryPanelBytes = kRowTile * kSwizzleBytes;
constexpr int kKeyPanelBytes = Config::kKeyTile * kSwizzleBytes;
constexpr int kQueryTileBytes = kPanels * kQueryPanelBytes;
constexpr int kKeyTileBytes = kPanels * kKeyPanelBytes;
constexpr int kValueTileBytes = kValuePanels * kKeyPanelBytes;

// A thread's share of two rows, laid out as ptx/wgmma.cuh describes. With kTensorSums the output
// has eight more columns, each of which holds the row's sum.
using Scores = float[Config::kKeyTile / 2];
using Weights = uint32_t[Config::kKeyTile / kStep][4];
using Output = float[(Config::kValueDim + (Config::kTensorSums ? 8 : 0)) / 2];

// Which of the thread's two rows an accumulator register belongs to.
__device__ constexpr int row_half(int index) { return index / 2 % 2; }

__device__ __forceinline__ int lane() { return threadIdx.x % 32; }

static_assert(!Config::kTensorSums || Config::kHeadDim == kPanelColumns,
              "the ones take the place of a second panel");
static_assert(!(Config::kTensorSums && Features::kDropout),
              "dropped weights still count in the sum");
static_assert(Config::kKeyTile % kStep == 0);
static_assert(Config::kRescale != Rescale::kOptimistic || Config::kOrder != Order::kOverlapped,
              "a second try needs the scores, which kOverlapped overwrites");

}  // namespace cookbook::hopper
