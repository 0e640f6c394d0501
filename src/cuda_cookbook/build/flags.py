"""The compiler flags that decide the code, free of any path of this machine."""

import os
import re
import shlex

from cuda_cookbook.core.cards import architecture
from cuda_cookbook.core.errors import BuildError
from cuda_cookbook.core.variant import Unit

OLDEST_TORCH = (2, 10)

# Configs of one kernel share their symbol names, so no library may see another's.
_PRIVATE_SYMBOLS = ("-fPIC", "-fvisibility=hidden")

SHIM_FLAGS = (
    "-O2",
    "-std=c++20",
    *_PRIVATE_SYMBOLS,
    "-DTORCH_TARGET_VERSION=0x{:02x}{:02x}000000000000".format(*OLDEST_TORCH),
)


def user_flags() -> list[str]:
    try:
        return shlex.split(os.environ.get("CUDAFLAGS", ""))
    except ValueError as error:
        raise BuildError(f"CUDAFLAGS cannot be split into flags: {error}") from None


def kernel_flags(unit: Unit) -> list[str]:
    target = architecture(unit.capability).target
    return [
        "-O3",
        "-lineinfo",
        "-std=c++20",
        "--expt-relaxed-constexpr",
        f"-gencode=arch={target.replace('sm', 'compute')},code={target}",
        *(f"-Xcompiler={flag}" for flag in _PRIVATE_SYMBOLS),
        *(["--use_fast_math"] if unit.fast_math else []),
        *(_definition(name, value) for name, value in unit.config),
        *user_flags(),
    ]


def _definition(name: str, value: int | str) -> str:
    # nvcc hands its flags to a shell, and splits them at commas.
    if not re.fullmatch(r"[A-Za-z_]\w*=[\w.:+-]+", f"{name}={value}", re.ASCII):
        raise BuildError(
            f"{name}={value!r} is no compile-time parameter: use a plain name, number or type"
        )
    return f"-D{name.upper()}={value}"
