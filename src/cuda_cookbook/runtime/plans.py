"""What makes a repeated call cheap: its kind finds a plan, and the plan replays a launch."""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from cuda_cookbook.runtime.kernel import PORTABLE_VARIABLE, Kernel, Tensors
from cuda_cookbook.runtime.private import (
    ENVIRONMENT,
    active_modes,
    allocator,
)
from cuda_cookbook.runtime.tensors import ALIGNMENT_BYTES

# Takes a call's arguments, and returns its result.
Plan = Callable[..., Any]
# Launches the kernel on inputs, outputs and scalars.
Run = Callable[..., None]

# Decoding meets a new length at every step, so a table must not grow for ever.
MOST_PLANS = 4096
_PLAIN_OPTIONS = {bool, int, float, str, tuple, torch.Size, torch.dtype, np.float64, type(None)}
_address = Tensor.data_ptr


def kind_of(arguments: tuple[Any, ...], tensor_count: int, settings: Hashable) -> Hashable:
    """All that decides how a call runs; None unless each tensor is just values at an address."""
    if (modes := active_modes()) is None:
        return None
    kind: tuple[Any, ...] = (
        arguments[tensor_count:],
        settings,
        modes,
        ENVIRONMENT.get(PORTABLE_VARIABLE),
    )
    for x in arguments[:tensor_count]:
        if type(x) is Tensor or type(x) is Parameter:
            try:
                address, shape = x.data_ptr(), x.shape
            except RuntimeError:  # sparse, nested or batched
                return None
            if not address or x.is_neg():
                return None
            offset = address % ALIGNMENT_BYTES
            kind += (shape, x.stride(), x.dtype, x.get_device(), x.requires_grad, offset)
        elif x is None or isinstance(x, (int, float)):
            kind += (type(x),)
        else:
            return None
    return kind


class Plans(dict[Hashable, Plan]):
    def keep(self, kind: Hashable, options: tuple[Any, ...], plan: Plan) -> None:
        # A tensor as an option hashes by identity, so its plan would miss a change of value.
        if kind is not None and _PLAIN_OPTIONS.issuperset(map(type, options)):
            if len(self) >= MOST_PLANS:
                self.clear()
            self[kind] = plan


def replaying(kernel: Kernel, launch: Callable[..., Any], order: Sequence[int]) -> Plan:
    """`launch(run, *arguments)` for calls of one kind. The kernel takes tensors in this order.

    The second call is watched, as many kinds come only once. If it just allocated and ran the
    kernel on the arguments where they lie, later ones repeat that on new addresses, and skip
    `launch`. The plan keeps no tensor alive.
    """
    calls = 0
    replay: tuple[Any, ...] | None = None

    def plan(*arguments: Any) -> Any:
        nonlocal calls, replay
        if replay:
            relaunch, empty, layouts, launched, results = replay
            for layout in layouts:
                arguments += (empty(*layout),)
            relaunch(map(_address, launched(arguments)))
            return results(arguments)
        calls += 1
        if calls != 2:
            return launch(kernel, *arguments)
        runs = []

        def run(inputs: Tensors, outputs: Tensors, scalars: Sequence[float] = ()) -> None:
            tensors = [tensor for tensor in (*inputs, *outputs) if tensor is not None]
            relaunch = kernel.prepare(inputs, outputs, scalars)
            relaunch(map(_address, tensors))
            runs.append((relaunch, tensors))

        returned = launch(run, *arguments)
        if len(runs) == 1 and returned is not None:
            # A plain tuple unpacks faster than a named one.
            replay = tuple(_replay_of(*runs[0], arguments, order, returned) or ())
        return returned

    return plan


class _Replay(NamedTuple):
    relaunch: Callable[..., None]
    empty: Callable[..., Tensor]
    layouts: list[tuple[Any, ...]]  # of the buffers to allocate
    # Each picks from the arguments, followed by those buffers.
    launched: Callable[[tuple[Any, ...]], Any]
    results: Callable[[tuple[Any, ...]], Any]


def _replay_of(
    relaunch: Callable[..., None],
    launched: list[Tensor],
    arguments: tuple[Any, ...],
    order: Sequence[int],
    returned: Any,
) -> _Replay | None:
    """None where the kernel got a copy of an argument, or a result is a copy of its output."""
    given = [at for at in order if arguments[at] is not None]
    if [*map(_address, launched[: len(given)])] != [_address(arguments[at]) for at in given]:
        return None
    buffers = launched[len(given) :]
    if any(buffer.storage_offset() for buffer in buffers):
        return None
    first, spans = len(arguments), [(_address(buffer), buffer.numel()) for buffer in buffers]
    results = []
    for result in (returned,) if isinstance(returned, Tensor) else returned:
        if (span := (_address(result), result.numel())) in spans:
            at = spans.index(span)
            buffers[at] = result  # of which the kernel may have got a view
        elif result.numel():
            return None
        else:
            at = len(buffers)
            buffers.append(result)
        results.append(first + at)
    return _Replay(
        relaunch,
        allocator(launched[0].device),
        [(tuple(buffer.shape), buffer.stride(), buffer.dtype) for buffer in buffers],
        itemgetter(*given, *range(first, first + len(spans))),
        itemgetter(*results),
    )
