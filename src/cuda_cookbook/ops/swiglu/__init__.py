"""Private: `cc.swiglu`, `cc.geglu` and their kernels."""
