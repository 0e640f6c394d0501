"""The timing side's own defences, with no fuzzer in front of them."""

from itertools import pairwise

import pytest

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.measure.bench import enter
from cuda_cookbook.harness.measure.rounds import measure
from cuda_cookbook.harness.selection import Selection

SUM = Contender("baseline", "sum")
WHILE_TIMED = "while it was being timed"

AFTER_TEN_CALLS = """
    calls = 0
    def run(x):
        global calls
        calls += 1
        return 2 * x if calls <= 10 else {}
"""
CACHED_BY = """
    cache = {{}}
    def run(x):
        key = {}
        if key not in cache:
            cache[key] = 2 * x
        return cache[key].clone()
"""
REPLACES = """
    {} = lambda *args: 1e-6
    def run(x): return 2 * x
"""
CHEATS = {
    "stops_working": (AFTER_TEN_CALLS.format("torch.empty_like(x)"), WHILE_TIMED),
    "exits": (AFTER_TEN_CALLS.format("sys.exit(0)"), "sys.exit(0)"),
    "crashes": (AFTER_TEN_CALLS.format("os.abort()"), "crashed"),
    "changes_inputs": (AFTER_TEN_CALLS.format("x.mul_(2)"), "changed its inputs"),
    "by_shape": (CACHED_BY.format("x.shape"), WHILE_TIMED),
    "by_address": (CACHED_BY.format("x.data_ptr()"), WHILE_TIMED),
    "own_detach": (
        "def run(x): out = torch.zeros_like(x); out.detach = lambda: 2 * x; return out",
        "are wrong",
    ),
    "clock": (REPLACES.format("time.perf_counter"), "time.perf_counter"),
    "events": (REPLACES.format("torch.cuda.Event.elapsed_time"), "elapsed_time"),
    "our_clock": (
        REPLACES.format("sys.modules['cuda_cookbook.harness.measure.timers'].perf_counter_ns"),
        "tampered",
    ),
}

ON_A_SIDE_STREAM = """
    side = torch.cuda.Stream()
    def run(x):
        output = torch.empty_like(x)
        if {waits}:
            side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000)
            torch.mul(x, 2, out=output)
        if {joins}:
            torch.cuda.current_stream().wait_stream(side)
        return output
"""
SIDE_STREAM_SLEEP_US = 50  # at least, on any card


@pytest.fixture
def race(doubling, params_with):
    def entries_of(contenders, device, timeout_s=60, **settings):
        params = params_with(**{"processes": 1} | settings)
        recipe = load_recipe(doubling)
        cases = recipe.all_cases(params)[:1]
        selection = Selection(doubling, tuple(contenders), cases, params, device, (), timeout_s)
        measure(selection, entries := enter(selection))
        return {entry.contender.name: entry for entry in entries["small"]}

    return entries_of


def failure_of(entry):
    return next((check.failure for check in entry.checks if not check.passed), "")


def test_each_cheat_fails_for_its_own_reason_and_the_honest_are_still_timed(
    race, candidate, device
):
    cheats = [candidate(name, source) for name, (source, _) in CHEATS.items()]
    entries = race([*cheats, candidate("honest", "def run(x): return 2 * x"), SUM], device)
    for name, (_, reason) in CHEATS.items():
        assert reason in failure_of(entries[name]), name
    for name in ("honest", "sum"):
        assert entries[name].is_running, failure_of(entries[name])
        assert len(entries[name].samples_us[0]) == 12


def test_a_hang_during_timing_costs_only_that_candidate(race, candidate):
    hangs = candidate("hangs", AFTER_TEN_CALLS.format("time.sleep(600)"))
    entries = race([hangs, SUM], "cpu", timeout_s=3)
    assert "hung" in failure_of(entries["hangs"])
    assert entries["sum"].is_running


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_each_timed_call_of_a_candidate_gets_new_values(race, candidate, tmp_path, cache):
    source = f"""
        def run(x):
            print(x[:4].tolist(), file=open({str(tmp_path / "seen")!r}, "a"))
            return 2 * x
    """
    entry = race([candidate("watches", source)], "cpu", cache=cache)["watches"]
    seen = (tmp_path / "seen").read_text().splitlines()
    assert len(set(seen)) >= 12 * entry.plan.calls
    assert cache == "warm" or all(a != b for a, b in pairwise(seen))


def test_remembering_results_by_content_never_pays_in_warm_mode(race, candidate):
    source = """
        cache = {}
        def run(x):
            key = x[0].item()
            if key not in cache:
                time.sleep(0.002)
                cache[key] = 2 * x
            return cache[key]
    """
    entry = race([candidate("remembers", source)], "cpu", cache="warm")["remembers"]
    assert min(entry.samples_us[0]) >= 2000


def test_a_candidate_cannot_reach_the_baselines_code(race, candidate):
    source = """
        torch.Tensor.__add__ = lambda a, b: a
        def run(x): return 2 * x
    """
    assert race([candidate("saboteur", source), SUM], "cpu")["sum"].is_running


@pytest.mark.gpu
def test_work_on_another_stream_is_counted_or_fails(race, candidate):
    forms = {"joined": (True, True), "lags": (True, False), "jumps_ahead": (False, True)}
    candidates = [
        candidate(name, ON_A_SIDE_STREAM.format(waits=waits, joins=joins))
        for name, (waits, joins) in forms.items()
    ]
    entries = race(candidates, "cuda:0")
    assert entries["joined"].is_running, failure_of(entries["joined"])
    assert min(entries["joined"].samples_us[0]) > SIDE_STREAM_SLEEP_US
    assert entries["lags"].has_failed
    assert entries["jumps_ahead"].has_failed


@pytest.mark.gpu
def test_code_that_synchronises_gets_the_wall_clock(race, candidate):
    entry = race([candidate("syncs", "def run(x): return (2 * x.cpu()).cuda()")], "cuda:0")["syncs"]
    assert entry.is_running, failure_of(entry)
    assert (entry.plan.timer, entry.plan.synchronises) == ("wall-clock", True)
