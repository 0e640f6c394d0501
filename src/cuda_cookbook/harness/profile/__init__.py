"""Private: asks Nsight Compute why a kernel is no faster."""
