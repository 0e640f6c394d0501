from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.measure.schedule import (
    Measurement,
    Probe,
    plan_samples,
    schedule_samples,
)

PARAMS = load_params()
PACE = plan_samples(Probe("events", 40), 1e6, PARAMS.bench)


def turns_of(kinds, process=0):
    entries = [Measurement(Contender(kind, name), plan=PACE) for name, kind in kinds.items()]
    return schedule_samples(entries, Case("case", {}), PARAMS, process, auditing_process=0)


def test_every_round_holds_each_contender_once_in_an_order_that_changes():
    names = [turn.entry.contender.name for turn in turns_of(dict.fromkeys("abc", "baseline"))]
    rounds = ["".join(names[start : start + 3]) for start in range(0, len(names), 3)]
    assert [sorted(order) for order in rounds] == [list("abc")] * 20
    assert len(set(rounds)) > 3


def test_a_candidate_is_audited_in_every_process_and_never_gets_a_seed_twice():
    by_process = [turns_of({"mine": "candidate"}, process) for process in range(5)]
    seeds = [seed for turns in by_process for turn in turns for seed in turn.seeds]
    assert len(set(seeds)) == len(seeds) == 100 * PACE.sets
    first_call, last_call = PACE.calls - 1, 0  # by their input sets
    for turns in by_process:
        assert (turns[0].audited, turns[-1].audited) == (first_call, last_call)


def test_a_variant_is_audited_on_other_values_than_its_first_check():
    (audit,) = [turn for turn in turns_of({"ours": "variant"}) if turn.audited is not None]
    assert audit.audited_seed != PARAMS.seed
