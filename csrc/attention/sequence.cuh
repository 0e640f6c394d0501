// One sequence's queries and keys, and the band of the scores that their positions leave visible.
//
// Query q sees key k where low <= k - q <= high. So each query sees one run of keys, and each key
// is seen by one run of queries. A kernel clips its loops to those runs, and tests single scores
// only in the tiles that an edge crosses.
//
//                keys
//            # # # . . . .
//   queries  . # # # . . .
//            . . # # # . .
#pragma once

#include <algorithm>

#include "attention/features.cuh"
#include "common/launch.cuh"

namespace cookbook {

// Lengths and windows stay below this, so that the sum of two fits an int.
constexpr int kLengthLimit = 1 << 30;

// The half-open range [begin, end), which may be empty or reversed.
struct Span {
  int begin, end;

  __host__ __device__ int size() const { return end - begin; }
};

// How far a query sees to each side of the diagonal that ends in the bottom right corner.
struct Window {
  int left = kLengthLimit, right = kLengthLimit;

  // A negative side has no limit.
  static Window of(double left, double right) {
    const auto side = [](double keys) {
      return keys < 0 || keys > kLengthLimit ? kLengthLimit : int(keys);
    };
    return {side(left), side(right)};
  }
};

struct Sequence {
  int queries, keys;
  int low, high;               // with a window
  int query_start, key_start;  // the first rows of a packed sequence

  __host__ __device__ static Sequence of(Span queries, Span keys, Window window) {
    const int diagonal = keys.size() - queries.size();
    return {queries.size(),
            keys.size(),
            std::max(diagonal - window.left, -queries.size()),
            std::min(diagonal + window.right, keys.size()),
            queries.begin,
            keys.begin};
  }

  static Sequence whole(const Tensor& q, const Tensor& k, Window window) {
    require(q.size[2] < kLengthLimit && k.size[2] < kLengthLimit, "a sequence is too long");
    return of({0, int(q.size[2])}, {0, int(k.size[2])}, window);
  }

  __device__ __forceinline__ Span query_rows() const {
    return {query_start, query_start + queries};
  }
  __device__ __forceinline__ Span key_rows() const { return {key_start, key_start + keys}; }

  __device__ __forceinline__ int first_key(int query) const {
    return Features::kWindow ? max(0, query + low) : 0;
  }

  // Of the keys before `end`, those that the queries before `end_query` see end here.
  __device__ __forceinline__ int end_key(int end_query, int end) const {
    if (Features::kWindow) return min(end, end_query + high);
    return Features::kCausal ? min(end, end_query) : end;
  }

  // The same edges from the other side. The first may be negative.
  __device__ __forceinline__ int first_query(int key) const {
    return Features::kWindow ? key - high : Features::kCausal ? key : 0;
  }
  __device__ __forceinline__ int end_query(int end_key) const {
    return Features::kWindow ? min(queries, end_key - low) : queries;
  }
};

}  // namespace cookbook
