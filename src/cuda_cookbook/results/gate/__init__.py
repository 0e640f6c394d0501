"""Private: decides whether new timings are faster or slower than old ones. Needs no torch."""

METHOD_MODULES = (
    "results.gate.verdict",
    "results.gate.drift",
    "results.gate.ranks",
    "results.gate.timings",
)
