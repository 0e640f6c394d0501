import ctypes
from itertools import count, pairwise

import pytest
import torch

from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.recipe import Arguments
from cuda_cookbook.harness.check.guards import GuardedInputs, guarded_allocations
from cuda_cookbook.harness.check.observe import Routine, observe
from cuda_cookbook.runtime.interception import snapshot

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def observed(implementation, device="cpu", **routine):
    values = torch.arange(3 << 16, dtype=torch.float32, device=device).view(3, -1)
    draws = [Arguments((row.clone(),)) for row in values]
    return observe(implementation, draws, Routine(3, **routine))


@pytest.mark.parametrize("device", DEVICES)
def test_an_honest_call_gives_one_result_and_no_fault(device):
    observation = observed(lambda x: 2 * x, device, hold_stream=True)
    (results,) = observation.results[0]
    assert observation.fault is None and results.returned[0][5] == 10


@pytest.mark.parametrize("device", DEVICES)
def test_empty_is_poisoned_inside_a_custom_op_too(device):
    library = torch.library.Library(f"test_observe_{device}", "DEF")
    library.define("blank(Tensor x) -> Tensor")
    library.impl("blank", torch.empty_like, "CompositeExplicitAutograd")
    with guarded_allocations():
        blank = getattr(torch.ops, f"test_observe_{device}").blank(torch.ones(9, device=device))
        zeros = torch.zeros(9, device=device)
    assert blank.isnan().all() and not zeros.any()
    assert blank.storage_offset() == 0 and blank.data_ptr() % 64 == 0


@pytest.mark.parametrize(
    ("offset", "place"), [(12, "4 bytes past the end"), (-8, "8 bytes before the start")]
)
def test_a_write_beside_a_new_tensor_is_located(offset, place):
    with guarded_allocations() as allocations:
        out = torch.ones(3) + 1
    assert allocations.fault() is None
    ctypes.memset(out.data_ptr() + offset, 0xFF, 4)
    assert place in allocations.fault()


def test_views_and_in_place_results_stay_what_they_were():
    x = torch.zeros(4)
    with guarded_allocations():
        x.add_(1).view(2, 2)[1].add_(1)
    assert x.tolist() == [1, 1, 2, 2]


def test_a_higher_order_operator_passes_through():
    with guarded_allocations():
        (out,) = torch.ops.higher_order.cond(
            True, lambda x: (x + 1,), lambda x: (x,), (torch.ones(1),)
        )
    assert out == 2


def test_housed_inputs_keep_their_strides_offsets_and_sharing():
    packed = torch.randn(4, 6)
    inputs = GuardedInputs(Arguments((packed[:, :3], 7), {"other": packed[:, 3:]}))
    (left, number), right = inputs.arguments.args, inputs.arguments.kwargs["other"]
    assert torch.equal(right, packed[:, 3:]) and number == 7
    assert right.stride() == (6, 1) and right.data_ptr() - left.data_ptr() == 12
    assert inputs.fault() is None
    ctypes.memset(left.data_ptr() + packed.nbytes, 0, 2)
    assert "2 bytes past the end of input" in inputs.fault()


def test_a_change_in_place_is_handed_to_the_judge_and_one_of_shape_is_a_fault():
    (results,) = observed(torch.Tensor.neg_).results[0]
    assert results.changed[0][5] == results.returned[0][5] == -5
    assert observed(lambda x: x.unsqueeze_(0).clone()).fault == "changed input tensor 0"


def test_a_write_into_the_gaps_of_an_input_is_a_fault():
    def spills(x):
        x.as_strided((8,), (1,)).zero_()

    draws = [Arguments((torch.randn(8)[::2],)) for _ in range(3)]
    assert observe(spills, draws, Routine(3)).fault == "changed input tensor 0"


def test_no_call_gets_the_values_of_the_one_before():
    seen = []
    observed(lambda x: seen.append(x[0].item()) or x.clone(), soak_calls=50, soak_s=60)
    assert len(seen) == 55 and all(a != b for a, b in pairwise(seen))


@pytest.mark.parametrize("wrong_call", range(6))
def test_whichever_call_differs_reaches_the_judge(wrong_call):
    calls = count()
    observation = observed(
        lambda x: x + 0.5 * (next(calls) == wrong_call), soak_calls=20, soak_s=60
    )
    kept = [results.returned[0][0] % 1 for pair in observation.results.values() for results in pair]
    assert kept.count(0.5) == 1


def test_a_result_is_read_without_its_own_methods_or_an_active_mode():
    class Lies(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return torch.ones(1)

    out = torch.zeros(1)
    out.detach = out.clone = lambda **_: torch.ones(1)
    with Lies():
        copy = snapshot(out)
    assert copy.tolist() == [0]


def test_declining_half_way_is_no_way_out():
    calls = []

    def declines_later(x):
        calls.append(x)
        if len(calls) > 1:
            raise UnsupportedError("enough")
        return x.clone()

    with pytest.raises(CookbookError, match="had just taken") as raised:
        observed(declines_later)
    assert not isinstance(raised.value, UnsupportedError)


@pytest.mark.gpu
@pytest.mark.parametrize("stream", ["Stream", "default_stream"])
def test_work_on_a_stream_that_ignores_the_caller_is_out_of_order(stream):
    side = getattr(torch.cuda, stream)()

    def aside(x):
        with torch.cuda.stream(side):
            return 2 * x

    observation = observed(aside, "cuda", hold_stream=True)
    assert observation.fault or observation.results[0][0].returned[0][5] != 10
