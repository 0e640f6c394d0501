"""Private: asks Nsight Compute why a kernel is no faster."""

# Editing the code of one of these makes the profile receipts stale.
METHOD_MODULES = (
    "harness.check.inputs",
    "harness.profile.diagnosis",
    "results.limits",
    "results.metrics",
    "harness.profile.pages",
    "harness.profile.roofline",
    "harness.profile.session",
    "harness.profile.summary",
    "harness.profile.target",
)
