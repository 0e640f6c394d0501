"""Finds Nsight Compute, reads its reports, and words its refusals."""

import os
import subprocess
from pathlib import Path

from cuda_cookbook.build.toolchain import Tool, find_tool
from cuda_cookbook.core.errors import CookbookError, UnavailableError

READ_TIMEOUT_S = 300

# A phrase of ncu's, and what to do about it.
REFUSALS = {
    "ERR_NVGPUCTRPERM": (
        "this user may not read the GPU's counters (ERR_NVGPUCTRPERM). Run as root, or put "
        "`options nvidia NVreg_RestrictProfilingToAdminUsers=0` in /etc/modprobe.d/nvidia.conf "
        "and reboot. In Docker add `--cap-add SYS_ADMIN`. Under WSL2, allow access to the "
        "counters in the NVIDIA Control Panel, under Developer"
    ),
    "driver resource was unavailable": (
        "another tool holds the GPU's counters. Stop it (for DCGM: `dcgmi profile --pause`)"
    ),
    "Profiling is not supported": "this Nsight Compute does not know the GPU. Use a newer ncu",
    "failed to connect to the CUDA driver": (
        "Nsight Compute cannot reach the driver. Take CUDA's stubs folder off LD_LIBRARY_PATH"
    ),
    "driver is not compatible": "the driver is too old for this Nsight Compute. Use an older ncu",
    "Failed to initialize the profiler": (
        "Nsight Compute cannot start here; sandboxed containers such as gVisor hide the counters. "
        "`cookbook profile --timeline` needs none"
    ),
}


def find_ncu() -> Tool:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    installed = sorted(Path("/opt/nvidia/nsight-compute").glob("*/ncu"), reverse=True)
    for name in ("ncu", toolkit / "bin/ncu", *installed):
        if ncu := find_tool(str(name)):
            return ncu
    raise UnavailableError(
        "Nsight Compute (ncu) was not found, or does not start. It comes with the CUDA toolkit and "
        "as conda-forge's nsight-compute; put it on PATH. `cookbook profile --timeline` needs none"
    )


def explain_refusal(output: str) -> str | None:
    errors = [line for line in output.splitlines() if line.startswith("==ERROR==")]
    found = (fix for phrase, fix in REFUSALS.items() if any(phrase in line for line in errors))
    return next(found, None)


def raw_page(ncu: Tool, report: Path) -> str:
    return _read(ncu, report, "--page=raw", "--print-units=base")


def source_page(ncu: Tool, report: Path, launch: int) -> str:
    one_launch = (f"--launch-skip={launch}", "--launch-count=1")
    return _read(ncu, report, "--page=source", "--print-source=cuda,sass", *one_launch)


def _read(ncu: Tool, report: Path, *flags: str) -> str:
    done = subprocess.run(
        [ncu.path, "--config-file=off", "--import", report, "--csv", *flags],
        env={**os.environ, "LC_ALL": "C"},  # other locales write decimal commas
        capture_output=True,
        text=True,
        errors="replace",
        timeout=READ_TIMEOUT_S,
        check=False,
    )
    if done.returncode:
        raise CookbookError(f"ncu cannot read its report: {(done.stdout + done.stderr)[-500:]}")
    return done.stdout
