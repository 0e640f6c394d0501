"""The keys of `params.yaml`, with their ranges. The defaults are the shipped file's values."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from cuda_cookbook.core.files.numbers import Integer, Real

Sizes = Annotated[
    tuple[Annotated[Integer, Field(ge=1, le=1 << 20)], ...], Field(min_length=1, max_length=64)
]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Grid(Section):
    seq: Sizes
    batch: Sizes
    heads: Sizes
    dim: Integer = Field(ge=8, le=128, multiple_of=8)


class Tolerance(Section):
    atol: Real = Field(ge=0, le=1)
    rtol: Real = Field(ge=0, le=1)
    yardstick_factor: Real = Field(ge=1, le=100)


class Fuzz(Section):
    random_cases: Integer = Field(ge=0, le=100_000)
    repeats: Integer = Field(ge=1, le=1000)


class Bench(Section):
    warmups: Integer = Field(ge=0, le=100_000)
    samples: Integer = Field(ge=10, le=100_000)
    processes: Integer = Field(ge=1, le=100)
    cache: Literal["cold", "warm"]
    resamples: Integer = Field(ge=100, le=1_000_000)
    warn_variation_percent: Real = Field(gt=0)
    warn_temperature_c: Real = Field(gt=0, le=150)


class Gate(Section):
    regressed_above: Real = Field(gt=1, le=10)
    improved_at_most: Real = Field(gt=0, lt=1)
    min_cliffs_delta: Real = Field(ge=0, le=1)
    max_p_value: Real = Field(gt=0, lt=1)
    drift_percent: Real = Field(ge=0, le=50)


class Params(Section):
    seed: Integer = Field(ge=0, lt=1 << 32)
    grid: Grid
    tolerance: Tolerance
    fuzz: Fuzz
    bench: Bench
    gate: Gate
