"""Private: `cc.rms_norm`, `cc.add_rms_norm` and their kernels."""
