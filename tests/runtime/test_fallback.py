import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.runtime import fallback


def test_each_reason_warns_once_at_the_callers_line(monkeypatch):
    monkeypatch.setattr(fallback, "_warned", set())
    with warnings.catch_warnings(record=True, action="always") as caught:
        for reason in ("first", "second", "first"):
            fallback.before_fallback("op", reason, on_gpu=True)
        fallback.before_fallback("op", "on the CPU", on_gpu=False)
    assert [str(warning.message).split()[-1] for warning in caught] == ["first", "second"]
    assert {warning.filename for warning in caught} == {__file__}


def test_strict_nests_and_ends_with_its_block_even_on_an_error():
    with pytest.raises(UnsupportedError, match="the reason"), fallback.strict():
        with fallback.strict():
            pass
        fallback.before_fallback("op", "the reason", on_gpu=False)
    assert not fallback.is_strict()


def test_another_thread_is_not_strict_but_can_watch_this_one():
    watch = fallback.watch_strict()
    with ThreadPoolExecutor(1) as other:
        with fallback.strict():
            assert not other.submit(fallback.is_strict).result()
            assert other.submit(watch).result()
        assert not other.submit(watch).result()


@pytest.mark.parametrize("is_strict", [False, True])
def test_a_like_call_on_another_thread_does_not_change_this_ones_choice(monkeypatch, is_strict):
    class Contended(set):
        """As if the other thread undid each change at once."""

        add, discard = set.discard, set.add

    monkeypatch.setattr(fallback, "_insisted", Contended())
    with fallback.strictness(is_strict):
        assert fallback.insists_on("call") == is_strict
