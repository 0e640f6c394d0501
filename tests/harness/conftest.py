import pytest

from cuda_cookbook.results.receipts.common import Machine


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Makes a selection see a card, for tests of decisions that run no kernel."""

    def pretend(capability=(9, 0)):
        card = Machine(device="gpu", gpu="a GPU", capability=capability, torch="2", python="3")
        for module in ("selection", "sweep.local"):
            monkeypatch.setattr(f"cuda_cookbook.harness.{module}.describe_machine", lambda _: card)
        monkeypatch.setattr("cuda_cookbook.harness.selection.resolve_device", lambda _: "cuda:0")

    return pretend
