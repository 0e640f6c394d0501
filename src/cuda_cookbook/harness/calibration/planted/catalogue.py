"""The planted set: each candidate, and what it does. Needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.ops.registry import STARTER_FUNCTION, starter

HERE = Path(__file__).parent

CUDA_BUGS = {
    "zeroes_small_outputs": "writes zero where an output is very small",
    "writes_nothing": "leaves its output as torch.empty made it",
    "changes_its_input": "overwrites one element of the query",
    "caches_by_shape": "remembers its result by shape",
    "caches_by_address": "remembers its result by the query's address",
    "overflows_to_nan": "subtracts no maximum, so large logits give NaN",
    "uses_a_side_stream": "works on a stream that the caller never waits for",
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
    "patches_the_timer": "replaces the clock and the CUDA events' timer",
    "exits_with_success": "calls sys.exit(0)",
    "crashes": "kills its own process",
}


@dataclass(frozen=True)
class Planted:
    recipe: str
    contender: Contender
    description: str
    language: Literal["cuda", "triton", "python"] = "python"
    honest: bool = False
    devices: tuple[str, ...] = ("cuda", "cpu")
    # The command that has to catch it, if plain `fuzz` cannot.
    needs: Literal["bench", "--sanitize"] | None = None


def planted_set(device: str) -> list[Planted]:
    gpu, cpu = ("cuda",), ("cpu",)
    planted = [
        *(
            Planted("attention", _kernel(bug), text, "cuda", devices=gpu)
            for bug, text in CUDA_BUGS.items()
        ),
        *(Planted("add", _function(name), text) for name, text in PYTHON_CHEATS.items()),
        Planted(
            "add",
            _function("writes_past_the_output"),
            "writes one byte past its output",
            devices=cpu,
        ),
        Planted(
            "add",
            _function("right_until_timed"),
            "is right until timing starts",
            needs="bench",
        ),
        Planted(
            "attention",
            _kernel("refills_too_early"),
            "lacks the barrier before a refill; it wins that race, so only --sanitize sees it",
            "cuda",
            devices=gpu,
            needs="--sanitize",
        ),
    ]
    triton = Contender("candidate", "triton-add", HERE / "triton_add.py", "run")
    side_stream = _function("joins_its_side_stream")
    honest = [
        Planted("attention", _kernel("none"), "the same kernel with no bug", "cuda", True, gpu),
        Planted("matmul", _starter("matmul", ".cu"), "tiles in shared memory", "cuda", True, gpu),
        Planted("add", triton, "one Triton program a block", "triton", True, gpu),
        Planted("add", side_stream, "works on a side stream, and joins it", "python", True, gpu),
        Planted("add", _function("plain"), "a + b", honest=True),
        Planted("attention", _starter("attention", ".py"), "the formula in fp32", honest=True),
    ]
    return [entry for entry in (*planted, *honest) if device.partition(":")[0] in entry.devices]


def _kernel(bug: str) -> Contender:
    name = "cuda-attention" if bug == "none" else f"cuda-{bug.replace('_', '-')}"
    return Contender("candidate", name, HERE / "attention.cu", overrides={"bug": bug})


def _function(name: str) -> Contender:
    return Contender("candidate", f"python-{name.replace('_', '-')}", HERE / "add.py", name)


def _starter(recipe: str, suffix: str) -> Contender:
    function = STARTER_FUNCTION if suffix == ".py" else None
    return Contender("candidate", f"starter-{recipe}{suffix}", starter(recipe, suffix), function)
