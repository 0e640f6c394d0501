"""Private: `cc.rope` and its kernels."""
