"""Private: `cc.linear_swiglu` and its kernels."""
