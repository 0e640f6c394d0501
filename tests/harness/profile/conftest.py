"""recorded/ holds real output of Nsight Compute 2025.3, less host details and some columns."""

from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def recorded():
    return lambda name: (Path(__file__).parent / "recorded" / name).read_text()
