"""The ladder of `overhead`: one kernel, launched in three ways."""

from cuda_cookbook.core.variant import Variant

SOURCE = "overhead/increment.cu"

MANY_LAUNCHES = Variant("many-launches", "a launch from Python for each step", SOURCE, shipped=True)
CUDA_GRAPH = Variant(
    "cuda-graph",
    "the same launches, recorded once and replayed",
    SOURCE,
    parent=MANY_LAUNCHES.name,
    shipped=True,
)
ONE_LAUNCH = Variant(
    "one-launch", "one kernel takes all the steps", SOURCE, parent=CUDA_GRAPH.name, shipped=True
)

VARIANTS = (MANY_LAUNCHES, CUDA_GRAPH, ONE_LAUNCH)
