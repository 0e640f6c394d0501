"""The two kinds of library, a unit and the shim: how each is named, hashed and compiled."""

from dataclasses import dataclass

from cuda_cookbook.build.flags import SHIM_FLAGS, kernel_flags
from cuda_cookbook.build.ninja import LIBRARY, OBJECT, Steps
from cuda_cookbook.build.sources import digest, unit_digest
from cuda_cookbook.build.toolchain import (
    Tool,
    find_host_compiler,
    find_ninja,
    find_nvcc,
    package_folders,
)
from cuda_cookbook.core.cards import architecture
from cuda_cookbook.core.errors import BuildError
from cuda_cookbook.core.paths import CSRC
from cuda_cookbook.core.variant import Unit

SHIM_SOURCE = CSRC / "shim" / "shim.cpp"


def missing_tool() -> str | None:
    """Why nothing can be compiled here, or None."""
    try:
        find_nvcc(), find_host_compiler(), find_ninja()
    except BuildError as error:
        return str(error)
    return None


@dataclass(frozen=True)
class KernelTarget:
    unit: Unit

    def title(self) -> str:
        source = self.unit.source
        name = source.relative_to(CSRC) if source.is_relative_to(CSRC) else source.name
        config = ", ".join(f"{key}={value}" for key, value in self.unit.config)
        target = architecture(self.unit.capability).target
        return f"{name}{f' ({config})' if config else ''} for {target}"

    def digest(self) -> str:
        return unit_digest(self.unit)

    def compilers(self) -> tuple[Tool, ...]:
        return find_nvcc(), find_host_compiler()

    def steps(self) -> Steps:
        nvcc, host = self.compilers()
        driver = [str(nvcc.path), "-ccbin", str(host.path)]
        # NVIDIA's wheel keeps the runtime in lib/, where nvcc does not look.
        runtime = ["-cudart=static", f"-L{nvcc.path.parents[1] / 'lib'}"]
        linker = ["-Xlinker=--exclude-libs=ALL", "-Xlinker=--no-undefined", "-Xlinker=--strip-all"]
        return Steps(
            self.unit.source,
            compile=[*driver, f"-I{CSRC}", "-Xptxas=-v", *kernel_flags(self.unit)],
            link=[*driver, "-shared", "--no-device-link", *runtime, *linker, OBJECT, "-o", LIBRARY],
        )


@dataclass(frozen=True)
class ShimTarget:
    def title(self) -> str:
        return "the PyTorch shim"

    def digest(self) -> str:
        return digest(SHIM_SOURCE, SHIM_FLAGS)

    def compilers(self) -> tuple[Tool, ...]:
        return (find_host_compiler(),)

    def steps(self) -> Steps:
        folders = package_folders("torch")
        if not folders:
            raise BuildError("torch is not installed: `pip install torch`")
        torch, host = folders[0], str(find_host_compiler().path)
        libraries = [f"-L{torch / 'lib'}", "-ltorch_cpu", "-ldl"]
        return Steps(
            SHIM_SOURCE,
            compile=[host, f"-I{CSRC}", "-isystem", str(torch / "include"), *SHIM_FLAGS],
            link=[host, "-shared", "-s", OBJECT, *libraries, "-o", LIBRARY],
        )


Target = KernelTarget | ShimTarget
