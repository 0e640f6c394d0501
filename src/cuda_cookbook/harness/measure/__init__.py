"""Private: decides how fast an implementation is.

`run` leads a `trial` for each case. A trial directs a `crew` of worker processes, each of which
holds a `station` that runs the `timers`; it then judges what they return, outside those processes.
"""

METHOD_MODULES = (
    "harness.check.inputs",
    "harness.check.judge",
    "harness.check.tolerance",
    "harness.measure.admission",
    "results.ceilings",
    "harness.measure.crew",
    "harness.measure.entry",
    "harness.measure.heap",
    "harness.measure.input_sets",
    "harness.measure.schedule",
    "harness.measure.station",
    "core.statistics",
    "harness.measure.summary",
    "harness.measure.tamper",
    "harness.measure.timers",
    "harness.measure.trial",
    "harness.measure.turns",
    "harness.measure.waves",
)
