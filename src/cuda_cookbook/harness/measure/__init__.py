"""Private: decides how fast an implementation is.

`run` leads a `trial` for each case. A trial directs a `crew` of worker processes, each of which
holds a `station` that runs the `timers`; it then judges what they return, outside those processes.
"""
