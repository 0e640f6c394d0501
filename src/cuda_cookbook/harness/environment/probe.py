"""Takes one tiny kernel down the road of every other: compile, load, launch, profile."""

import subprocess
import sys

import torch

from cuda_cookbook.build.builder import BuildError, build
from cuda_cookbook.core.cards import DEFAULT_CAPABILITY, architecture
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.paths import CSRC
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness.profile.ncu import explain_refusal, find_ncu
from cuda_cookbook.runtime.kernel import Kernel, capability_of, load

SOURCE = CSRC / "probe" / "probe.cu"

_COUNTER = "sm__cycles_elapsed.max"
_LAUNCH = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).launch_without_torch())"
_PROFILER_TIMEOUT_S = 60


def compiles() -> str:
    load(_unit())
    return f"built for {architecture(_unit().capability).target}, and loaded"


def runs() -> str:
    kernel = _runnable_kernel()
    try:
        out = torch.zeros(32, dtype=torch.int32, device="cuda")
        kernel([], [out])
        counted = out.tolist()
    except RuntimeError as error:
        raise CookbookError(
            f"{error}; check that torch itself can use this card, and that `nvidia-smi` works"
        ) from None
    if counted != list(range(len(counted))):
        raise CookbookError("its result is wrong: look for faults of the card in `nvidia-smi -q`")
    return "its result is right"


def profiles() -> str:
    _runnable_kernel()
    library = build([_unit()])[_unit()].library
    ncu = [str(find_ncu().path), "--clock-control=none", f"--metrics={_COUNTER}"]
    try:
        done = subprocess.run(
            [*ncu, sys.executable, "-c", _LAUNCH, library],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROFILER_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError("ncu hangs: stop any other profiler, and try again") from None
    output = done.stdout + done.stderr
    if done.returncode or _COUNTER not in output:
        unknown = f"ncu read no counter; try a newer one. It said: {output.strip()[-300:]}"
        raise UnavailableError(explain_refusal(output) or unknown)
    return "it read a counter"


def _unit() -> Unit:
    return Unit(
        SOURCE, (), capability_of("cuda") if torch.cuda.is_available() else DEFAULT_CAPABILITY
    )


def _runnable_kernel() -> Kernel:
    if not torch.cuda.is_available():
        raise UnavailableError("not tried: it needs a GPU")
    try:
        return load(_unit())
    except BuildError:
        raise UnavailableError("not tried: the kernel was not built") from None
