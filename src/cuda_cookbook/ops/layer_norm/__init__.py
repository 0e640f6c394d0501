"""Private: `cc.layer_norm` and its kernels."""
