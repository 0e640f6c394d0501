"""Runs contenders in a worker, and replaces the worker when one of them kills it."""

from functools import cached_property
from typing import Self

import torch

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.check.examiner import Examiner
from cuda_cookbook.harness.check.judge import failed
from cuda_cookbook.harness.contenders.user_code import describe_error
from cuda_cookbook.harness.workers import Worker, WorkerFailed
from cuda_cookbook.harness.workers.failure import is_out_of_memory
from cuda_cookbook.results.receipts.common import Check, Skip

PREPARATION_S = 120  # for the harness's own work in a worker: starting, or a reference
LOADING_FACTOR = 3  # of the limit for one case: importing a candidate may compile it


class CannotLoad(CookbookError):
    pass


class Session:
    """Our own variants and baselines are judged inside the worker. A candidate's worker only hands
    back outputs: the reference and the verdict stay in this process."""

    def __init__(self, ref: RecipeRef, params: Params, device: str, timeout_s: float) -> None:
        self._setup, self._timeout_s = (ref, params, device), timeout_s
        self._worker: Worker | None = None
        self._loaded: list[Contender] = []
        self.fatal: WorkerFailed | None = None  # how the last check ended its worker, if it did

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.close()

    @cached_property
    def _examiner(self) -> Examiner:
        return Examiner(*self._setup)

    def check(self, contender: Contender, case: Case) -> Check | Skip:
        self.fatal = None
        worker = self._worker_with(contender)
        try:
            if contender.kind == "candidate":
                return self._check_candidate(worker, contender, case)
            limit_s = self._timeout_s + PREPARATION_S
            return worker.call(Examiner.examine, contender, case, timeout_s=limit_s)
        except UnsupportedError as refusal:
            return Skip(case=case.name, reason=str(refusal))
        except Exception as error:
            if isinstance(error, WorkerFailed) and error.is_fatal:
                self.fatal = error
                return failed(str(error))
            if is_out_of_memory(error):
                return Skip(case=case.name, reason="it does not fit in memory")
            cause = describe_error(error, None)
            raise CookbookError(f"the case {case.name} cannot be checked: {cause}") from error

    def _check_candidate(self, worker: Worker, contender: Contender, case: Case) -> Check:
        try:
            observation = worker.call(Examiner.observe, contender, case, timeout_s=self._timeout_s)
        except CookbookError as error:
            if isinstance(error, UnsupportedError) or not worker.is_open:
                raise
            worker.close()  # it may be hoarding memory
            _ = self._examiner.problem(case).expected  # raises if the case itself is to blame
            raise WorkerFailed(str(error), "crash") from None
        try:
            return self._examiner.judge(contender, case, observation)
        finally:
            torch.cuda.empty_cache()  # the candidate's next case may need the room

    def _worker_with(self, contender: Contender) -> Worker:
        if self._worker is None or not self._worker.is_open:
            self._worker, self._loaded = Worker(), []
            self._worker.host(Examiner, *self._setup)
            self._worker.result(PREPARATION_S)
        if contender not in self._loaded:
            limit_s = LOADING_FACTOR * self._timeout_s if contender.file else PREPARATION_S
            try:
                self._worker.call(Examiner.load, contender, timeout_s=limit_s)
            except CookbookError as error:
                raise CannotLoad(str(error)) from None
            self._loaded.append(contender)
        return self._worker
