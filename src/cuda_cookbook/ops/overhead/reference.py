"""PyTorch's and plain Python's ways of adding 1 again and again."""

from torch import Tensor

from cuda_cookbook.ops.baselines import compiled_once, from_graph


def eager(x: Tensor, steps: int) -> Tensor:
    for _ in range(steps):
        x = x + 1
    return x


def graphed(x: Tensor, steps: int) -> Tensor:
    return from_graph(eager, x, steps)


def compiled(x: Tensor, steps: int) -> Tensor:
    return compiled_once(eager)(x, steps)


def python_loop(x: Tensor, steps: int) -> Tensor:
    """One turn of the loop for each element and step."""
    values = x.tolist()
    for _ in range(steps):
        for i in range(len(values)):
            values[i] += 1
    return x.new_tensor(values)
