"""Candidates that are known to be wrong or honest, to measure what the harness catches."""
