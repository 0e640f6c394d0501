"""Private: the stored evidence. Needs no torch."""
