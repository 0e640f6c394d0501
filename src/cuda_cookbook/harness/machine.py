"""Which device to use, and what a receipt says about it."""

import platform
import re
from functools import cache

import pynvml

from cuda_cookbook.build.toolchain import find_nvcc
from cuda_cookbook.core.errors import BuildError, CookbookError, UnavailableError
from cuda_cookbook.harness import nvml
from cuda_cookbook.results.receipts.common import Machine

# Words in a card's name that do not tell one model from another.
_FILLER = re.compile(r"nvidia|geforce|tesla|generation|gpu|sxm\d*|hbm\d\w*")


def resolve_device(text: str | None) -> str:
    """Returns "cpu" or "cuda:N". None means the first GPU, or else the CPU."""
    if text == "cpu":
        return text
    match = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", "cuda" if text is None else text)
    if match is None:
        raise CookbookError(f"--device takes cuda, cuda:N or cpu, not {text!r}")
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count == 0 and text is None:
        return "cpu"
    if count == 0:
        raise UnavailableError(f"{text} needs a GPU, and PyTorch sees none; try `cookbook env`")
    if (index := int(match[1] or 0)) >= count:
        raise CookbookError(f"there is no {text}: the last GPU is cuda:{count - 1}")
    return f"cuda:{index}"


@cache
def describe_machine(device: str) -> Machine:
    import torch

    machine = Machine(
        device="cpu",
        nvcc=_nvcc_version(),
        torch=str(torch.__version__),
        python=platform.python_version(),
    )
    if device == "cpu":
        return machine
    card = torch.cuda.get_device_properties(device)
    cudnn = torch.backends.cudnn.version()
    return machine.model_copy(
        update={
            "device": folder_name(card.name),
            "gpu": card.name,
            "capability": (card.major, card.minor),
            "driver": nvml.ask(pynvml.nvmlSystemGetDriverVersion),
            "cuda": torch.version.cuda,
            "cudnn": f"{cudnn // 10000}.{cudnn // 100 % 100}.{cudnn % 100}" if cudnn else None,
        }
    )


def folder_name(gpu: str) -> str:
    """Shortens "NVIDIA H100 80GB HBM3" to "h100". Cards of different speed stay apart."""
    words = re.findall(r"[a-z0-9]+", gpu.lower())
    if "hbm3" in words and "80gb" in words:  # the ordinary H100
        words.remove("80gb")
    return "-".join(word for word in words if not _FILLER.fullmatch(word)) or "gpu"


def _nvcc_version() -> str | None:
    try:
        return find_nvcc().version
    except BuildError:
        return None
