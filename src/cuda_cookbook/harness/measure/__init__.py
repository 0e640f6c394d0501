"""Private: decides how fast an implementation is.

`bench` times each case in shuffled `rounds`. These run in a `pool` of workers, each of which holds
a `sampler` that runs the `timers`. What the workers return is judged outside them.
"""
