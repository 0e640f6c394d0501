"""Private: `cc.softmax` and its kernels."""
