"""Private: the recipe for the gradients of `cuda_cookbook.flash`."""
