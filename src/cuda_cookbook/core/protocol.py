"""The protocol's number, which stands for all that the harness does to reach a result.

Raise it by hand with any change to the inputs drawn from a seed, a tolerance, the order of a
schedule, the checks made or the counters read. Every receipt then goes stale; a refactoring stales
none. tests/harness/test_protocol.py fails on a change that comes without a new number.
"""

PROTOCOL = 2
