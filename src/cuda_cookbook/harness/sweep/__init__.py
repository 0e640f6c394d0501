"""Private: searches a grid of compile-time parameters, on local GPUs or a cluster."""
