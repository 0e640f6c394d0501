"""Private: what `cookbook env` verifies."""
