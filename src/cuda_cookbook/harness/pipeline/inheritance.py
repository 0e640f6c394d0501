"""What a fork takes from its parent. A stage uses a standby only if they agree on all of it."""

import hashlib
import json
import os
import resource
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

# DVC and its shell set these anew for each stage.
CHANGING_VARIABLES = ("DVC_STAGE", "_")
LIMITS = sorted(value for name, value in vars(resource).items() if name.startswith("RLIMIT_"))


def inheritance_digest(preloaded: Sequence[str]) -> str:
    groups = Path("/proc/self/cgroup")
    inherited = [
        [os.getuid(), os.getpgrp(), str(Path.cwd()), Path.cwd().stat().st_ino, _umask()],
        [sorted(os.sched_getaffinity(0)), os.getpriority(os.PRIO_PROCESS, 0)],
        [list(map(resource.getrlimit, LIMITS)), groups.exists() and groups.read_text()],
        {name: value for name, value in os.environ.items() if name not in CHANGING_VARIABLES},
        [sys.executable, sys.path, {module: _installed_at(module) for module in preloaded}],
    ]
    return hashlib.sha256(json.dumps(inherited, sort_keys=True).encode()).hexdigest()


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _installed_at(module: str) -> int | None:
    spec = find_spec(module.partition(".")[0])  # a submodule's would import its package
    return Path(spec.origin).stat().st_ctime_ns if spec and spec.origin else None
