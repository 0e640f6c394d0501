"""Loads a unit's library and launches it on torch's current stream."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from struct import Struct

import torch

from cuda_cookbook.build.builder import build, build_shim
from cuda_cookbook.build.flags import OLDEST_TORCH
from cuda_cookbook.build.targets import KernelTarget
from cuda_cookbook.build.toolchain import require_driver_for
from cuda_cookbook.core.cards import Capability, Card
from cuda_cookbook.core.errors import BuildError, CookbookError, UnsupportedError
from cuda_cookbook.core.variant import Config, Unit, Variant
from cuda_cookbook.runtime.private import ENVIRONMENT, unwrapped

PORTABLE_VARIABLE = b"COOKBOOK_PORTABLE"

Tensors = Sequence[torch.Tensor | None]


class Kernel:
    """A loaded library. Keep it: a call touches no file and looks nothing up."""

    __slots__ = ("_handle", "_launch", "_prepare", "_title")

    def __init__(self, library: Path, title: str) -> None:
        self._title = title
        self._launch = _load_shim()
        self._prepare = unwrapped(torch.ops.cookbook_shim.prepare.default)
        try:
            self._handle: int = torch.ops.cookbook_shim.open(str(library))
        except RuntimeError as error:
            raise BuildError(f"{title} cannot be loaded: {_first_line(error)}") from None

    def __call__(self, inputs: Tensors, outputs: Tensors, scalars: Sequence[float] = ()) -> None:
        try:
            self._launch(self._handle, inputs, outputs, scalars)
        except RuntimeError as error:
            raise CookbookError(f"{self._title} failed: {_first_line(error)}") from None

    def prepare(
        self, inputs: Tensors, outputs: Tensors, scalars: Sequence[float] = ()
    ) -> Callable[[Iterable[int]], None]:
        """This launch, to be repeated on tensors of the same dtypes, sizes, strides and device.

        The result takes the `data_ptr()` of each tensor that is not None, and checks nothing.
        """
        try:
            description = self._prepare(self._handle, inputs, outputs, scalars)
        except RuntimeError as error:
            raise CookbookError(f"{self._title} failed: {_first_line(error)}") from None
        prepared = ctypes.string_at(description.data_ptr(), description.numel())
        pack = Struct(f"{sum(tensor is not None for tensor in (*inputs, *outputs))}P").pack
        run, title = _relaunch_function(), self._title

        def relaunch(addresses: Iterable[int]) -> None:
            if failure := run(prepared, pack(*addresses)):
                raise CookbookError(f"{title} failed: {failure.decode()}")

        return relaunch


# A Variant has no hash, so it is keyed by identity, and kept alive so that no other takes its id.
_kernels: dict[tuple[object, ...], tuple[Kernel, Variant]] = {}


def load(unit: Unit) -> Kernel:
    """Builds on first use. A process remembers the outcome, so it compiles nothing twice."""
    outcome = _load_once(unit)
    if isinstance(outcome, str):
        raise BuildError(outcome)
    return outcome


def forget_loaded() -> None:
    """Makes `load` look at the sources again, after an edit."""
    _load_once.cache_clear()


def kernel_for(variant: Variant, capability: Capability, config: Config) -> Kernel:
    """As `load`, without naming the unit, which takes longer than a launch."""
    key = (id(variant), capability, *config.items())
    if key not in _kernels:
        if not variant.runs_on(capability):
            raise UnsupportedError(f"this GPU lacks the instructions that {variant.name} needs")
        _kernels[key] = load(variant.unit(capability, **config)), variant
    return _kernels[key][0]


def capability_of(device: torch.device | str | int) -> Capability:
    index = device if isinstance(device, int) else torch.device(device).index
    return _card_at(torch.cuda.current_device() if index is None else index, False).capability


def card_of(device: torch.device) -> Card:
    return _card_at(device.index, portable_forced())


def portable_forced() -> bool:
    return ENVIRONMENT.get(PORTABLE_VARIABLE, b"0") not in (b"", b"0")


@cache
def _card_at(index: int, portable: bool) -> Card:
    properties = torch.cuda.get_device_properties(index)
    capability = (properties.major, properties.minor)
    return Card.of(capability, properties.multi_processor_count, portable=portable)


@cache
def _load_once(unit: Unit) -> Kernel | str:
    try:
        require_supported_torch()
        built = build([unit])[unit]
        require_driver_for(built.compiler)
        return Kernel(built.library, KernelTarget(unit).title())
    except BuildError as error:
        return str(error)


@cache
def _load_shim() -> Callable[..., None]:
    try:
        torch.ops.load_library(str(_shim_library()))
    except OSError as error:
        raise BuildError(
            f"the PyTorch shim does not load under torch {torch.__version__}; delete it, or install"
            f" from source, so that it is built here: {error.__cause__ or error}"
        ) from None
    return unwrapped(torch.ops.cookbook_shim.launch.default)


@cache
def _relaunch_function() -> Callable[[bytes, bytes], bytes | None]:
    function = ctypes.CDLL(str(_shim_library())).cookbook_relaunch
    function.restype = ctypes.c_char_p
    return function


@cache
def _shim_library() -> Path:
    return build_shim().library


def require_supported_torch() -> None:
    if torch.version.hip:
        raise BuildError("the kernels need NVIDIA's CUDA, and this torch is built for ROCm")
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_TORCH:
        oldest = "{}.{}".format(*OLDEST_TORCH)
        raise BuildError(
            f"the kernels need torch {oldest} or later, not {torch.__version__}: upgrade it"
        )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
