"""Other people's problems as recipes: a KernelBench file, or a GPU MODE folder."""
