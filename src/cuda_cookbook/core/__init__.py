"""Private: what everything else is declared in terms of. Needs no torch."""
