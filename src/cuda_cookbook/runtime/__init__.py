"""Private: loads and launches kernels, and makes PyTorch ops of them."""
