"""The parts of the schema that every kind of receipt shares."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from cuda_cookbook.core.files.validation import FailFast

FORMAT_VERSION = 2

Value = bool | int | float | str


class Record(FailFast, BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Machine(Record):
    device: str  # the folder under receipts/: "h100", "l4", "cpu"
    gpu: str | None = None
    capability: tuple[int, int] | None = None
    driver: str | None = None
    cuda: str | None = None
    nvcc: str | None = None
    cudnn: str | None = None
    torch: str
    triton: str | None = None
    python: str


class Subject(Record):
    kind: Literal["variant", "baseline", "candidate"]
    name: str
    parent: str | None = None
    idea: str | None = None
    overrides: dict[str, int | str] = {}

    @property
    def label(self) -> str:
        return " ".join([self.name, *(f"{k}={v}" for k, v in sorted(self.overrides.items()))])


class CaseRecord(Record):
    name: str
    config: dict[str, Value]
    values: str = "randn"
    layout: str = "contiguous"
    tags: tuple[str, ...] = ()


class Hashes(Record):
    """What the result depends on, in parts, so that `status` can say which one changed."""

    sources: str
    cases: str
    settings: str
    method: str


class Skip(Record):
    case: str
    reason: str


class Check(Record):
    passed: bool
    max_error: float | None = None  # None where there is no finite figure
    share_of_tolerance: float | None = None  # at the worst element; above 1 fails
    failure: str | None = None  # what is wrong, and where


class Header(Record):
    format_version: Literal[1, 2] = 2
    kind: str
    run_id: str  # shared by the receipts that were measured together
    created: str  # ISO 8601, UTC
    recipe: str
    subject: Subject
    label: str | None = None  # the user's own words for this run
    seed: int
    hashes: Hashes
    # The recipe's own cases behind `hashes`. Random ones follow from the seed and the settings.
    declared_cases: tuple[str, ...] = ()
    settings: dict[str, Value]
    git_commit: str | None = None
    machine: Machine
    skipped: tuple[Skip, ...] = ()
    warnings: tuple[str, ...] = ()
    sources: dict[str, str] = {}  # a candidate's, by file name

    @property
    def is_quick(self) -> bool:
        return bool(self.settings.get("quick"))
