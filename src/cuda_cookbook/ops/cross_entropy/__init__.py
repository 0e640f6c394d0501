"""Private: `cc.cross_entropy` and its kernels."""
