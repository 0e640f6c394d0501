"""Each check returns what it found, or raises an error that says how to fix the machine."""

import platform
import sys

import pynvml

from cuda_cookbook.build.toolchain import Tool, find_host_compiler, find_ninja, find_nvcc, find_tool
from cuda_cookbook.core.cards import OLDEST_CAPABILITY
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.harness import nvml
from cuda_cookbook.harness.environment.finding import Finding, examine
from cuda_cookbook.harness.profile.ncu import find_ncu


def examine_machine() -> list[Finding]:
    findings = [
        examine("system", _system),
        examine("python", platform.python_version),
        examine("torch", _torch),
    ]
    if findings[-1].state == "failed":
        return findings
    from cuda_cookbook.harness.environment import probe

    checks = {
        "torch's CUDA": _torch_cuda,
        "driver": _driver,
        "GPU": _gpu,
        "NVML": _nvml,
        "nvcc": lambda: _located(find_nvcc()),
        "host compiler": lambda: _located(find_host_compiler()),
        "ninja": lambda: _located(find_ninja()),
        "ccache": _ccache,
        "ncu": lambda: _located(find_ncu()),
        "compile a kernel": probe.compiles,
        "run it": probe.runs,
        "ncu's permission": probe.profiles,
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
    version = nvml.ask(pynvml.nvmlSystemGetDriverVersion)
    if version is None:
        raise UnavailableError("none answers: install NVIDIA's driver (for WSL2, in Windows)")
    cuda = nvml.ask(pynvml.nvmlSystemGetCudaDriverVersion)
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


def _nvml() -> str:
    import torch

    version = nvml.ask(pynvml.nvmlSystemGetNVMLVersion)
    if version is None or (torch.cuda.is_available() and nvml.handle_of("cuda:0") is None):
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
