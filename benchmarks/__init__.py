"""Scripts that hold the ops to their bars on a GPU; nox runs them."""
