"""Puts back what a run in the caller's process changes in it."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.check.formula import restoring_tf32
from cuda_cookbook.harness.workers.local import ContextLost
from cuda_cookbook.runtime.interception import restoring_compile_limits


def autocast_devices() -> list[str]:
    return [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    with ExitStack() as stack:
        # Seeding reaches every GPU, even before CUDA has started.
        stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count())))
        if torch.cuda.is_initialized():
            stack.callback(torch.cuda.set_device, torch.cuda.current_device())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(gc.enable if gc.isenabled() else gc.disable)
        stack.enter_context(restoring_tf32())
        stack.enter_context(restoring_compile_limits())
        is_recording = torch.is_grad_enabled()
        stack.enter_context(torch.inference_mode(False))  # whose tensors count no writes
        stack.enter_context(torch.set_grad_enabled(is_recording))
        for device in autocast_devices():  # it would reach neither the reference nor a worker
            stack.enter_context(torch.autocast(device, enabled=False))
        try:
            yield
        except ContextLost as fault:
            raise CookbookError(
                f"a candidate {fault}. That ends CUDA in this process, so restart it; with "
                "isolate=True a fault is only a failed check."
            ) from None
        except OSError as error:  # of a file that the call names; a candidate's own never get here
            raise CookbookError(str(error)) from None
