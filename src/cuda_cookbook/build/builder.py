"""Builds units in parallel, each at most once however many processes ask for it."""

import functools
import logging
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from filelock import Timeout

from cuda_cookbook.build import cache
from cuda_cookbook.build.cache import Built
from cuda_cookbook.build.ninja import run_steps
from cuda_cookbook.build.resources import diagnostics, parse_resources
from cuda_cookbook.build.targets import KernelTarget, ShimTarget, Target, missing_tool
from cuda_cookbook.build.toolchain import driver_runs, find_nvcc
from cuda_cookbook.core.errors import BuildError
from cuda_cookbook.core.variant import Unit

log = logging.getLogger(__name__)

Result = Built | BuildError

POLL_S = 0.2


def build(units: Iterable[Unit]) -> dict[Unit, Built]:
    return {unit: _unwrap(result) for unit, result in try_build(units).items()}


def try_build(units: Iterable[Unit]) -> dict[Unit, Result]:
    """A unit that fails does not stop the others."""
    targets = [KernelTarget(unit) for unit in dict.fromkeys(units)]
    results = _build_all(targets)
    return {target.unit: _hold_to_tuning(target, results[target]) for target in targets}


def build_shim() -> Built:
    return _unwrap(_build_all([ShimTarget()])[ShimTarget()])


def parallel_jobs() -> int:
    jobs = os.environ.get("MAX_JOBS")
    if not jobs:
        return len(os.sched_getaffinity(0))
    if not jobs.isdecimal() or int(jobs) < 1:
        raise BuildError(f"MAX_JOBS must be a whole number from 1 up, not {jobs!r}")
    return int(jobs)


def _build_all(targets: Sequence[Target]) -> dict[Target, Result]:
    results = {target: found for target in targets if (found := _look_up(target))}
    # What another process is building is left for last, so that waiting never delays work. The
    # waiting is done here, since Ctrl-C cannot end a pool's thread that is blocked on a lock.
    for turn in count():
        missing = [target for target in targets if target not in results]
        if not missing:
            break
        if turn == 1:
            _show_progress(f"waiting for another process to compile {missing[0].title()}")
        if turn:
            time.sleep(POLL_S)
        counters = [f"[{number + 1}/{len(missing)}]" for number in range(len(missing))]
        with ThreadPoolExecutor(parallel_jobs()) as pool:
            made = pool.map(_make, missing, counters)
            results |= {t: result for t, result in zip(missing, made, strict=True) if result}
    return results


def _look_up(target: Target) -> Result | None:
    try:
        digest = target.digest()
        shipped = cache.read_entry(cache.PRECOMPILED / digest)
        if shipped and not (isinstance(target, KernelTarget) and _should_build_anew(shipped)):
            return shipped
        return cache.read_entry(cache.entry_for(digest, target.compilers()))
    except BuildError as error:
        return BuildError(f"{target.title()} is not built: {error}")


def _should_build_anew(shipped: Built) -> bool:
    """Where the driver cannot run a precompiled kernel, and can run what this machine compiles."""
    if driver_runs(shipped.compiler) or missing_tool():
        return False
    return driver_runs(find_nvcc().version)


def _make(target: Target, counter: str) -> Result | None:
    """None where another process holds the lock."""
    try:
        while True:
            digest = target.digest()
            entry = cache.entry_for(digest, target.compilers())
            with cache.lock_for(entry).acquire(timeout=0):
                if built := cache.read_entry(entry) or _compile(target, digest, entry, counter):
                    return built
    except Timeout:
        return None
    except BuildError as error:
        return error
    except OSError as error:
        return BuildError(f"cannot write to the build cache (COOKBOOK_CACHE moves it): {error}")


def _compile(target: Target, digest: str, entry: Path, counter: str) -> Built | None:
    """None where a source was edited meanwhile, so that the result may not match the digest."""
    _show_progress(f"{counter} compiling {target.title()}")
    started = time.monotonic()
    with cache.scratch_for(entry) as scratch:
        output = run_steps(target.steps(), scratch, target.title())
        if target.digest() != digest:
            return None
        if warnings := diagnostics(output):
            log.warning("%s:\n%s", target.title(), warnings)
        log.debug("compiled %s in %.1f s", target.title(), time.monotonic() - started)
        return cache.publish(scratch, entry, parse_resources(output), target.compilers()[0].version)


def _show_progress(message: str) -> None:
    # With no logging set up, Python shows only warnings, and a silent first call looks like a hang.
    is_shown = log.hasHandlers() and log.isEnabledFor(logging.INFO)
    log.log(logging.INFO if is_shown else logging.WARNING, "%s", message)


def _hold_to_tuning(target: KernelTarget, result: Result) -> Result:
    """Another nvcc allocates registers differently. The kernel is then slower, but still right."""
    if not (isinstance(result, Built) and target.unit.tuned):
        return result
    if spilled := sum(kernel.spill_bytes for kernel in result.kernels):
        fault = f"{target.title()} spills {spilled} bytes"
    elif any(kernel.serialised_wgmma for kernel in result.kernels):
        fault = f"{target.title()} has wgmma instructions that ptxas serialised"
    else:
        return result
    if os.environ.get("COOKBOOK_FAIL_ON_SPILL", "") not in ("", "0"):
        return BuildError(fault)
    _warn_once(f"{fault} under nvcc {result.compiler}, so it may be slower than published")
    return result


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _unwrap(result: Result) -> Built:
    if isinstance(result, BuildError):
        raise result
    return result
