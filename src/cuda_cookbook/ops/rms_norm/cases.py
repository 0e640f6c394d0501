"""The cases that both norms share, and how they are counted."""

from random import Random

from cuda_cookbook.core.recipe import Case, Value
from cuda_cookbook.ops.elements import ELEMENT_BYTES, element_of, matrix_bytes
from cuda_cookbook.ops.rms_norm.variants import Problem


def training(rows: int, columns: int, element: str, **features: Value) -> dict[str, Value]:
    return {"rows": rows, "columns": columns, "element": element, "train": True, **features}


_EDGE, _ON_CPU_TOO = ("edge",), ("edge", "cpu")
# What a candidate gets unless it asks for more.
FORWARD_CASES = ("forward", "small-forward", "ragged-forward")
UNTIMED = (
    Case("small", training(256, 512, "fp32"), tags=("cpu",)),
    Case("small-forward", training(256, 512, "fp32", train=False), tags=("cpu",)),
    Case("ragged-forward", training(77, 1031, "bf16", train=False), tags=_ON_CPU_TOO),
    Case("short-ragged", training(1001, 177, "bf16"), tags=_EDGE),
    Case("no-rows", training(0, 64, "bf16"), tags=_ON_CPU_TOO),
    Case("one-row", training(1, 4096, "bf16"), tags=_ON_CPU_TOO),
    Case("heads", training(333, 64, "bf16", heads=7), layout="transposed", tags=_ON_CPU_TOO),
    Case("sliced", training(777, 128, "fp16"), layout="strided", tags=_ON_CPU_TOO),
    Case("offset", training(67, 1024, "bf16"), layout="offset", tags=_ON_CPU_TOO),
    Case("vocabulary", training(19, 50_257, "bf16"), tags=_EDGE),
    Case("many-vocabularies", training(130, 20_001, "bf16", train=False), tags=_EDGE),
    Case("two-blocks", training(150, 12_288, "bf16"), tags=_EDGE),
    Case("widest", training(3, 262_144, "fp32"), tags=_EDGE),
    Case("overflowing-squares", training(64, 768, "fp16"), values="huge", tags=_ON_CPU_TOO),
    Case("large-mean", training(64, 768, "fp32"), values="raised", tags=_EDGE),
    Case(
        "gradient-of-a-sum",
        training(300, 896, "bf16", weight="fp32", broadcast_gradient=True),
        tags=_ON_CPU_TOO,
    ),
)

# In a narrower row, dx is a small difference of large terms, and any two right answers disagree.
_NARROWEST_RANDOM = 8


def random_config(random: Random) -> dict[str, Value]:
    columns = round(_NARROWEST_RANDOM * 2 ** random.uniform(0, 12))
    if random.random() < 0.6:
        columns -= columns % 8  # whole vectors
    element = random.choice(list(ELEMENT_BYTES))
    config = training(random.randint(1, min(2000, (1 << 21) // columns)), columns, element)
    return config | ({"weight": "fp32"} if element == "bf16" and random.random() < 0.5 else {})


def problem_of(case: Case) -> Problem:
    return Problem(element_of(case), case.get("weight", element_of(case)))


def elements(case: Case) -> int:
    return case["rows"] * case.get("heads", 1) * case["columns"]


def moved_bytes(case: Case) -> int:
    """Forward: x and y, and a residual and the sum. Backward: dy, x and dx, and the sum's dy."""
    forward, backward = (4, 4) if case.get("residual") else (2, 3)
    arrays = forward + backward if case.get("train") else forward
    return arrays * case.get("heads", 1) * matrix_bytes(case)
