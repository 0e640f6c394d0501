"""Private: one folder for each op. Its `variants` and `recipe` import without torch."""
