// What an attention kernel is compiled to do beyond the plain formula. Each feature has a header
// of its own, and leaves no instruction behind when it is off.
#pragma once

// clang-format off
#ifndef CAUSAL
#define CAUSAL 0
#endif
#ifndef WINDOW
#define WINDOW 0
#endif
#ifndef PACKED
#define PACKED 0
#endif
#ifndef CAP
#define CAP 0
#endif
#ifndef DROPOUT
#define DROPOUT 0
#endif
#ifndef SINKS
#define SINKS 0
#endif
#ifndef SKIP_TILES
#define SKIP_TILES 1
#endif
#ifndef LONGEST_FIRST
#define LONGEST_FIRST 1
#endif
#ifndef POLYNOMIAL_CAP
#define POLYNOMIAL_CAP 1
#endif
#ifndef VALUE_DIM
#define VALUE_DIM HEAD_DIM
#endif
// clang-format on

namespace cookbook {

struct Features {
  static constexpr bool kCausal = CAUSAL;    // from the top left corner: sequence.cuh
  static constexpr bool kWindow = WINDOW;    // from the bottom right one: sequence.cuh
  static constexpr bool kPacked = PACKED;    // packing.cuh
  static constexpr bool kCap = CAP;          // cap.cuh
  static constexpr bool kDropout = DROPOUT;  // dropout.cuh
  static constexpr bool kSinks = SINKS;      // one more logit in each row's sum, with no value

  // A window hides whole tiles of keys from a tile of queries. Those are neither fetched nor
  // multiplied, so the time follows the window's width and no longer the sequence's length.
  static constexpr bool kSkipTiles = SKIP_TILES;
  // Packed documents make jobs of very different lengths. Dealt in the order of the documents, some
  // SMs get far more work than others; sorted by length, all end at nearly the same time.
  static constexpr bool kLongestFirst = LONGEST_FIRST;
  // A tanh made of an exponential and a reciprocal triples the work of the exponential unit. Most
  // logits lie far below the cap, where a short polynomial is as good, and runs on the FMA units.
  static constexpr bool kPolynomialCap = POLYNOMIAL_CAP;
};

static_assert(!(Features::kCausal && Features::kWindow), "a window has its own diagonal");
static_assert(Features::kWindow || !Features::kPacked, "each packed sequence has its own diagonal");

}  // namespace cookbook
