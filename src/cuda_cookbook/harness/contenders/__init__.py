"""Private: variants, baselines and candidates behind one interface."""
