// The backward pass sums in two directions: dx needs a sum along its row, and the weight's gradient
// is a sum down each column. A kernel for each direction reads x and dy twice, so five arrays cross
// the memory bus where three would do. With ONE_PASS, a block stays on its SM and takes row after
// row, and each thread sums its own columns in registers. PREFETCH keeps later rows on the way
// meanwhile. Watch the bytes read from DRAM fall, and then the share of the bandwidth rise.
#include "rms-norm/backward.cuh"

COOKBOOK_ENTRY(cookbook::norms::run_backward<cookbook::norms::RootMeanSquare>)
