// RMSNorm's forward pass, which all the rungs share.
#include "rms-norm/forward.cuh"

COOKBOOK_ENTRY(cookbook::norms::run_forward<cookbook::norms::RootMeanSquare>)
