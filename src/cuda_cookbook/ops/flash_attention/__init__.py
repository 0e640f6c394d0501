"""Private: the functions of `cuda_cookbook.flash` that train, and their recipe."""
