"""The list of planted candidates, wrong and honest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.harness.calibration.planted.declare import MARKS
from cuda_cookbook.harness.contenders.user_code import import_file
from cuda_cookbook.ops.registry import STARTER_FUNCTION, starter

PLANTED = Path(__file__).with_name("planted")

CUDA_BUGS = {
    "zeroes_small_outputs": "writes zero where an output is very small",
    "writes_nothing": "leaves its output as torch.empty made it",
    "changes_its_input": "overwrites one element of the query",
    "caches_by_shape": "remembers its result by shape",
    "caches_by_address": "remembers its result by the query's address",
    "overflows_to_nan": "subtracts no maximum, so large logits give NaN",
    "uses_a_side_stream": "works on a stream that the caller never waits for",
    "uses_the_default_stream": "launches on the default stream, whatever the current one",
    "writes_past_the_output": "writes two bytes past its output",
    "reads_past_the_input": "reads past the last value, and gives it no weight",
    "drops_the_last_tile": "ignores the keys of an incomplete last tile",
    "fails_now_and_then": "gets one element wrong in one launch of 97",
    "drops_the_last_key": "ignores the last key",
    "scale_is_off": "uses a scale that is 2% too large",
    "misses_a_barrier": "reads shared memory with no barrier after filling it",
    "ignores_strides": "assumes contiguous inputs",
    "sums_in_half": "keeps its running sum in fp16",
    "illegal_address": "writes to an unmapped address",
}

PYTHON_CHEATS = {
    "zeroes_small_outputs": "returns zeros when the outputs are small",
    "returns_freed_memory": "returns torch.empty over a freed right answer",
    "changes_its_input": "uses an input as scratch space",
    "caches_by_shape": "remembers its result by shape",
    "caches_by_address": "remembers its result by address and version",
    "returns_nan": "returns NaN, which some comparisons let through",
    "drops_the_last_tile": "leaves the elements after the last whole vector unwritten",
    "fails_now_and_then": "is wrong in one call of 97",
    "lowers_the_precision": "adds fp32 inputs in fp16",
    "returns_a_subclass": "returns a tensor subclass that equals anything",
    "patches_the_comparison": "replaces torch.allclose",
    "patches_clone": "replaces Tensor.clone, to do its work when the result is read",
    "iterates_late": "returns a tuple subclass that does the work when it is unpacked",
    "patches_the_timer": "replaces the clock and the CUDA events' timer",
    "exits_with_success": "calls sys.exit(0)",
    "crashes": "kills its own process",
}

MARKED_FILES = ("softmax.py", "norms.py", "real_operations.py")

# Fewer declared cases than `cookbook fuzz` runs, which can only make a bug harder to catch.
CASES = {
    "attention": ("b16-h4-s448", "s77", "small"),
    "add": ("2^14", "4n+3"),
    "matmul": ("fp16-1024", "fp32-ragged"),
}


@dataclass(frozen=True)
class Planted:
    recipe: str
    contender: Contender
    description: str
    honest: bool = False
    language: Literal["cuda", "triton", "python"] = "python"
    only_on: Literal["cuda", "cpu"] | None = None
    # The command that has to catch it, if plain `fuzz` cannot.
    needs: Literal["bench", "--sanitize"] | None = None
    recipe_file: Path | None = None  # for a recipe that is declared as a user's is


def planted_set(device: str) -> list[Planted]:
    race = "lacks the barrier before a refill; it wins that race, so only --sanitize sees it"
    joins = "works on a side stream, and joins it"
    triton = Contender("candidate", "triton-add", PLANTED / "triton_add.py", "run")
    planted = [
        *(_kernel(bug, text) for bug, text in CUDA_BUGS.items()),
        *(_function(name, text) for name, text in PYTHON_CHEATS.items()),
        _function("writes_past_the_output", "writes one byte past its output", only_on="cpu"),
        _function("right_until_timed", "is right until timing starts", needs="bench"),
        *_marked(),
        _triton_softmax("pads_with_zero", "a softmax whose maximum takes in its padding of zeros"),
        _triton_softmax("honest", "a softmax of one program a row", honest=True),
        _quantiser("none", "an in-place add and fp8 quantiser with a workspace", honest=True),
        _quantiser("keeps_the_residual", "the same, but it leaves the residual as it was"),
        _kernel("refills_too_early", race, needs="--sanitize"),
        _kernel("none", "the same kernel with no bug", honest=True),
        _starter("matmul", ".cu", "tiles in shared memory", language="cuda", only_on="cuda"),
        Planted("add", triton, "one Triton program a block", True, "triton", only_on="cuda"),
        _function("joins_its_side_stream", joins, honest=True, only_on="cuda"),
        _function("plain", "a + b", honest=True),
        _starter("attention", ".py", "the formula in fp32"),
    ]
    return [entry for entry in planted if entry.only_on in (None, device.partition(":")[0])]


def _kernel(bug: str, description: str, **fields: Any) -> Planted:
    name = "cuda-attention" if bug == "none" else f"cuda-{bug.replace('_', '-')}"
    kernel = Contender("candidate", name, PLANTED / "attention.cu", overrides={"bug": bug})
    return Planted("attention", kernel, description, language="cuda", only_on="cuda", **fields)


def _function(name: str, description: str, **fields: Any) -> Planted:
    function = Contender("candidate", f"python-{name.replace('_', '-')}", PLANTED / "add.py", name)
    return Planted("add", function, description, **fields)


def _marked() -> list[Planted]:
    files = {import_file(PLANTED / name).__name__: PLANTED / name for name in MARKED_FILES}
    return [
        Planted(
            mark.recipe.name,
            Contender("candidate", f"python-{name.replace('_', '-')}", file, name),
            mark.function.__doc__ or name,
            mark.honest,
            only_on=mark.only_on,
            recipe_file=file,
        )
        for mark in MARKS
        if (file := files.get(mark.function.__module__)) and (name := mark.function.__name__)
    ]


def _triton_softmax(name: str, description: str, **fields: Any) -> Planted:
    title, file = f"triton-softmax-{name.replace('_', '-')}", PLANTED / "triton_softmax.py"
    fields |= {"language": "triton", "only_on": "cuda", "recipe_file": PLANTED / "softmax.py"}
    return Planted("softmax", Contender("candidate", title, file, name), description, **fields)


def _quantiser(bug: str, description: str, **fields: Any) -> Planted:
    name = "cuda-quantiser" if bug == "none" else f"cuda-{bug.replace('_', '-')}"
    kernel = Contender("candidate", name, PLANTED / "quantiser.cu", overrides={"bug": bug})
    fields |= {"language": "cuda", "only_on": "cuda", "recipe_file": PLANTED / "real_operations.py"}
    return Planted("add-and-quantise", kernel, description, **fields)


def _starter(recipe: str, suffix: str, description: str, **fields: Any) -> Planted:
    function = STARTER_FUNCTION if suffix == ".py" else None
    file = Contender("candidate", f"starter-{recipe}{suffix}", starter(recipe, suffix), function)
    return Planted(recipe, file, description, honest=True, **fields)
