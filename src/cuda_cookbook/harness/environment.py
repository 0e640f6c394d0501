"""What `cookbook env` verifies. A check returns what it found, or raises how to fix the machine.

Only the checks import torch, since whether it imports is one of them.
"""

import os
import platform
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import pynvml

from cuda_cookbook.build.builder import BuildError, build
from cuda_cookbook.build.toolchain import Tool, find_host_compiler, find_ninja, find_nvcc, find_tool
from cuda_cookbook.core.cards import (
    ARCHITECTURES,
    DEFAULT_CAPABILITY,
    OLDEST_CAPABILITY,
    architecture,
)
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.paths import CSRC
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness.machine import ask_nvml, nvml_handle, resolve_device
from cuda_cookbook.harness.plain_paths import scratch_folder
from cuda_cookbook.harness.profile.profiler import explain_refusal, find_ncu

# One tiny kernel goes down the road of every other: compile, load, launch, profile.
PROBE_SOURCE = CSRC / "probe" / "probe.cu"

_COUNTER = "sm__cycles_elapsed.max"
_LAUNCH = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).launch_without_torch())"
_PROFILER_TIMEOUT_S = 60


@dataclass(frozen=True)
class Finding:
    check: str
    # "missing": something optional, or a GPU. "failed": no kernel can be built or run.
    state: Literal["ok", "missing", "failed"]
    detail: str  # what was found; or else what is wrong, and how to fix it


def examine(check: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(check, "ok", look())
    except UnavailableError as error:
        return Finding(check, "missing", str(error))
    except CookbookError as error:
        return Finding(check, "failed", str(error))


def examine_machine() -> list[Finding]:
    basics = {"system": _system, "python": platform.python_version, "torch": _torch}
    findings = [examine(name, look) for name, look in basics.items()]
    if findings[-1].state == "failed":
        return findings
    checks = {
        "torch's CUDA": _torch_cuda,
        "driver": _driver,
        "GPU": _gpu,
        "our timings": _our_timings,
        "NVML": _nvml,
        "nvcc": lambda: _located(find_nvcc()),
        "host compiler": lambda: _located(find_host_compiler()),
        "ninja": lambda: _located(find_ninja()),
        "ccache": _ccache,
        "ncu": lambda: _located(find_ncu()),
        "compile a kernel": _compiles,
        "run it": _runs,
        "ncu's permission": _profiles,
    }
    return findings + [examine(name, look) for name, look in checks.items()]


def _system() -> str:
    if sys.platform != "linux":
        raise CookbookError(f"{platform.system()} is not supported: use Linux, or WSL2 on Windows")
    release = platform.release().lower()
    if release.endswith("-microsoft"):
        raise CookbookError("WSL 1 has no GPU: run `wsl --set-version DISTRIBUTION 2` in Windows")
    return f"{'WSL2' if 'microsoft' in release else 'Linux'} on {platform.machine()}"


def _torch() -> str:
    try:
        import torch

        from cuda_cookbook.runtime.kernel import require_supported_torch
    except (ImportError, OSError) as error:
        raise CookbookError(f"it does not import ({error}): `pip install torch`") from None
    require_supported_torch()
    return torch.__version__


def _torch_cuda() -> str:
    import torch

    if not torch.version.cuda:
        raise UnavailableError("this torch is a CPU build: get a CUDA build from pytorch.org")
    return torch.version.cuda


def _driver() -> str:
    version = ask_nvml(pynvml.nvmlSystemGetDriverVersion)
    if version is None:
        raise UnavailableError("none answers: install NVIDIA's driver (for WSL2, in Windows)")
    cuda = ask_nvml(pynvml.nvmlSystemGetCudaDriverVersion)
    return f"{version}, for CUDA up to {cuda // 1000}.{cuda % 1000 // 10}" if cuda else version


def _gpu() -> str:
    import torch

    if not torch.cuda.is_available():
        raise UnavailableError(
            "torch sees none: check `nvidia-smi`, CUDA_VISIBLE_DEVICES and Docker's `--gpus all`"
        )
    cards = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
    if (cards[0].major, cards[0].minor) < OLDEST_CAPABILITY:
        raise CookbookError(f"{cards[0].name} is too old: the kernels need Ampere or a later card")
    return "; ".join(
        f"{card.name} ({card.major}.{card.minor}, {card.total_memory / 2**30:.0f} GiB)"
        for card in cards
    )


def _our_timings() -> str:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    here = [architecture(torch.cuda.get_device_capability(index)) for index in range(count)]
    known = " and ".join(card.name for card in ARCHITECTURES.values() if card.measured)
    if not here:
        raise UnavailableError(f"there is no GPU here; our kernels have been measured on {known}")
    if others := " or ".join(dict.fromkeys(card.name for card in here if not card.measured)):
        raise UnavailableError(
            f"no kernel of ours has been measured on {others}, only on {known}: "
            "`cookbook bench RECIPE` times one here"
        )
    return f"our kernels have been measured on {here[0].name}"


def _nvml() -> str:
    version = ask_nvml(pynvml.nvmlSystemGetNVMLVersion)
    if version is None or (resolve_device(None) != "cpu" and nvml_handle("cuda:0") is None):
        raise UnavailableError(
            "receipts will lack clocks and power: put the driver's libnvidia-ml.so.1 on the"
            " library path"
        )
    return version


def _ccache() -> str:
    if ccache := find_tool("ccache"):
        return _located(ccache)
    raise UnavailableError("optional, to share compiled objects: `apt install ccache`")


def _located(tool: Tool) -> str:
    return f"{tool.version} at {tool.path}"


def _compiles() -> str:
    from cuda_cookbook.runtime.kernel import load

    load(_unit())
    return f"built for {architecture(_unit().capability).target}, and loaded"


def _runs() -> str:
    import torch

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


def _profiles() -> str:
    _runnable_kernel()
    library = build([_unit()])[_unit()].library
    ncu = [str(find_ncu().path), "--clock-control=none", f"--metrics={_COUNTER}"]
    try:
        with scratch_folder() as folder:
            done = subprocess.run(
                [*ncu, sys.executable, "-c", _LAUNCH, library],
                env={**os.environ, "TMPDIR": str(folder)},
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
    import torch

    has_gpu = torch.cuda.is_available()
    capability = torch.cuda.get_device_capability() if has_gpu else DEFAULT_CAPABILITY
    return Unit(PROBE_SOURCE, (), capability)


def _runnable_kernel() -> Callable[..., object]:
    from cuda_cookbook.runtime.kernel import load

    if resolve_device(None) == "cpu":
        raise UnavailableError("not tried: it needs a GPU")
    try:
        return load(_unit())
    except BuildError:
        raise UnavailableError("not tried: the kernel was not built") from None
