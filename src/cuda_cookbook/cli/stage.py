"""The entry point of `dvc.yaml`: `python3 -m cuda_cookbook.cli.stage STAGE [RECIPE]`.

It decides which process runs the stage, and notes how long that took. It imports little, since it
starts some forty times in a run.
"""

import sys
import time

from cuda_cookbook.harness.pipeline.budget import record_seconds, seconds_since_last_stage
from cuda_cookbook.harness.pipeline.bytecode import keep_bytecode_if_missing
from cuda_cookbook.harness.pipeline.standby import run_on_standby

NEED_TORCH = ("env", "fuzz", "bench", "profile")
PRELOADED = ("torch", "scipy.special", "pydantic.main", "yaml")
# They run once, and a folder of our own would hide the bytecode that MLflow and Zensical have.
NEED_NO_BYTECODE = ("track", "docs")


def run_stage(*arguments: str) -> int:
    name = arguments[0]
    started = time.monotonic() - seconds_since_last_stage()
    if name not in NEED_NO_BYTECODE:
        keep_bytecode_if_missing()
    code = None
    if name in NEED_TORCH:
        code = run_on_standby("cuda_cookbook.cli.stage:run_in_fork", arguments, PRELOADED)
    if code is None:
        code = run_here(*arguments)
    if code == 0:
        record_seconds(time.monotonic() - started, *arguments)
    return code


def run_in_fork(*arguments: str) -> int:
    from cuda_cookbook.harness.workers.nursery import start_nursery

    start_nursery(forked=True)  # or the workers would wait for an import of their own
    return run_here(*arguments)


def run_here(*arguments: str) -> int:
    from cuda_cookbook.cli.stage_commands import run

    return run(*arguments)


if __name__ == "__main__":
    sys.exit(run_stage(*sys.argv[1:]))
