"""How many rows of logits exist at a time."""

import torch
from torch import Tensor

# Each chunk reads the weight twice, and reads and writes its gradient: with few rows that takes
# longer than the arithmetic.
_FEWEST_ROWS, _MOST_ROWS = 512, 4096
_TILE_ROWS = 128  # of a library's product


def chunk_rows(rows: int, roomy_rows: int = 0) -> int:
    """A quarter of the rows, or up to half where that is no more than `roomy_rows`."""
    wanted = max(-(-rows // 4), min(-(-rows // 2), roomy_rows))
    chunks = -(-rows // min(max(wanted, _FEWEST_ROWS), _MOST_ROWS))
    return min(rows, -(-rows // (chunks * _TILE_ROWS)) * _TILE_ROWS)


def rows_as_large_as_dw(x: Tensor) -> int:
    """The rows of logits that take as much memory as the weight's gradient does in fp32."""
    return x.shape[-1] * torch.float32.itemsize // x.element_size()
