"""Private: runs code in fresh child processes, under a time limit. This is no security sandbox."""

from cuda_cookbook.harness.workers.failure import WorkerFailed
from cuda_cookbook.harness.workers.fork_server import start_fork_server
from cuda_cookbook.harness.workers.worker import Worker, output_of, run, run_each

__all__ = ["Worker", "WorkerFailed", "output_of", "run", "run_each", "start_fork_server"]
