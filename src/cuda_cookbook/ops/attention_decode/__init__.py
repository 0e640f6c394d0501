"""Attention for few queries against many keys, and against a cache."""
