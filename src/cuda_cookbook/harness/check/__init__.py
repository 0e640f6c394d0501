"""Private: decides whether an implementation is right."""

# The modules that decide a verdict. Editing their code makes the fuzz receipts stale.
METHOD_MODULES = (
    "harness.check.examiner",
    "harness.check.generate",
    "harness.check.guards",
    "harness.check.inputs",
    "harness.check.judge",
    "harness.check.observe",
    "harness.check.run",
    "harness.check.sanitize",
    "harness.check.sanitize_target",
    "harness.check.session",
    "harness.check.tally",
    "harness.check.tolerance",
)
