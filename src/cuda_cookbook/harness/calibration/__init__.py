"""Private: measures the harness itself, on the attention recipe."""

from cuda_cookbook.core.contender import RecipeRef

RECIPE = RecipeRef("attention")
PARTS = ("gate", "timer", "isolation", "bugs")

METHOD_MODULES = (
    "harness.calibration.agreement",
    "harness.calibration.candidates",
    "harness.calibration.comparisons",
    "harness.calibration.isolation",
    "harness.calibration.pool",
    "harness.calibration.rig",
    "harness.calibration.unattended",
)
