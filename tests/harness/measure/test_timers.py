import time

import pytest
import torch

from cuda_cookbook.core.recipe import Arguments
from cuda_cookbook.harness.measure.input_sets import InputSets
from cuda_cookbook.harness.measure.timers import Calls, HeldEvents


def sets_going_from_one_to_two(device):
    sets = InputSets(lambda seed: Arguments((torch.full((8,), float(seed), device=device),)))
    sets.stage([1])
    return sets, sets.stage([2])


def test_concealed_values_come_back_when_revealed(device):
    sets, (arguments,) = sets_going_from_one_to_two(device)
    seen = []
    for step in (sets.reveal, sets.conceal, sets.reveal):
        step()
        seen.append(arguments.args[0][0].item())
    assert seen == [2, 0, 2]


@pytest.mark.gpu
def test_after_a_hold_that_ran_out_the_new_values_arrive_behind_the_next_one():
    sets, inputs = sets_going_from_one_to_two("cuda")
    side, early = torch.cuda.Stream(), torch.empty(8, device="cuda")
    attempts = []

    def jumps_ahead(x):
        with torch.cuda.stream(side):
            early.copy_(x)
        attempts.append(True)
        if len(attempts) == 1:
            time.sleep(0.05)

    calls = Calls(jumps_ahead, inputs, sets.reveal, lambda _: None, take_back=sets.conceal)
    assert HeldEvents(torch.device("cuda:0")).sample(calls).held
    assert len(attempts) > 1
    assert early.tolist() == [0] * 8
