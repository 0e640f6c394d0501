"""Where a run's results go. It loses neither a user's file nor, if it cannot write, the results."""

import filecmp
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.files.output import replaceable, require_writable_folder, starts_with
from cuda_cookbook.core.files.text import DocumentError, is_stream
from cuda_cookbook.core.paths import REPORTS
from cuda_cookbook.results.receipts.common import Header
from cuda_cookbook.results.receipts.store import holds_receipts, write_receipts

Result = TypeVar("Result")

NCU_SUFFIX = ".ncu-rep"
NCU_MAGIC = b"NVR\0"


class UnsavedError(CookbookError):
    """The run finished, and `result` is what it would have returned."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def checked_out(out: Path | None) -> Path | None:
    """Call it before the run, on a file that the user has named for its receipts."""
    if out is None:
        return None
    if not out.exists():
        require_writable_folder(out.parent, out)
    return replaceable(out, "--out", "receipt", holds_receipts)


def checked_profile_out(out: Path | None) -> Path | None:
    """Also looks at the place beside it, where Nsight Compute's report goes."""
    receipts = checked_out(out)
    if receipts and (report := report_beside(receipts)):
        if report == receipts:
            raise DocumentError(report, "would hold both the receipts and ncu's report; use .json")

        def is_earlier(file: Path) -> bool:
            """Not one from the user's own run of ncu."""
            if receipts.is_file() and holds_receipts(receipts) and starts_with(file, NCU_MAGIC):
                return True
            return any(filecmp.cmp(file, kept) for kept in REPORTS.glob(f"*{NCU_SUFFIX}"))

        replaceable(report, "--out", "report of an earlier `profile --out`", is_earlier)
    return receipts


def report_beside(out: Path) -> Path | None:
    return None if is_stream(out) else out.with_suffix(NCU_SUFFIX)


@contextmanager
def keeping(result: object) -> Iterator[None]:
    """A failure to write inside it becomes an UnsavedError."""
    try:
        yield
    except (DocumentError, OSError) as error:
        raise UnsavedError(str(error), result) from None


def saved(result: Result, receipts: Sequence[Header], out: Path | None) -> Result:
    """Returns `result`. No receipts at all never replace earlier ones."""
    if out and receipts:
        with keeping(result):
            write_receipts(receipts, out)
    return result
