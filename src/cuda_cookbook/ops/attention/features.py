"""What the kernels take beyond SDPA's arguments, and the problem that those make of a call."""

from typing import NamedTuple

from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.ops.attention.problem import Problem, band_of

_LARGEST_SCALE = 1e30  # times log2(e), it must still fit fp32
# The cap's polynomial holds the sixth power of scale / cap, in fp32.
_CAP_RATIOS = (1e-6, 1e4)


class FeatureTensors(NamedTuple):
    sinks: Tensor | None = None  # fp32, a logit for each head
    query_offsets: Tensor | None = None  # int32, where each packed sequence starts
    key_offsets: Tensor | None = None
    seed: Tensor | None = None  # one int64, for dropout


class Options(NamedTuple):
    scale: float
    causal: bool  # from the top left corner, as in SDPA
    left: int = -1  # the window round the bottom-right diagonal; -1 is no limit
    right: int = -1
    cap: float = 0.0
    dropout_p: float = 0.0
    longest: int = 0  # a hint: see Problem
    deterministic: bool = False


FEATURE_SCHEMA = "Tensor? sinks, Tensor? query_offsets, Tensor? key_offsets, Tensor? seed"
OPTION_SCHEMA = (
    "float scale, bool causal, int left, int right, float cap, float dropout_p, int longest,"
    " bool deterministic"
)


def require_scale(scale: float | None) -> None:
    if scale is not None and not abs(scale) <= _LARGEST_SCALE:
        raise UnsupportedError("the scale is huge or not finite")


def with_features(problem: Problem, tensors: FeatureTensors, options: Options) -> Problem:
    require_scale(options.scale)
    ratio = abs(options.scale) / options.cap if options.cap else 0
    if ratio and not _CAP_RATIOS[0] <= ratio <= _CAP_RATIOS[1]:
        raise UnsupportedError("the cap is too far above or below the scale")
    packed = tensors.query_offsets is not None
    causal, windowed = band_of(problem.queries, problem.keys, options.left, options.right, packed)
    return problem._replace(
        causal=options.causal or causal,
        windowed=windowed,
        packed=packed,
        capped=options.cap > 0,
        dropout=tensors.seed is not None,
        sinks=tensors.sinks is not None,
        longest=options.longest if packed else 0,
    )
