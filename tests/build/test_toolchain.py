import runpy
import subprocess
import sys

import pytest

from cuda_cookbook.build import toolchain
from cuda_cookbook.core.errors import BuildError
from cuda_cookbook.core.paths import SHIPPED


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a driver, and stand-ins for nvcc that only tell their version."""

    def nvcc(folder, version):
        (folder := tmp_path / folder / "bin").mkdir(parents=True)
        (folder / "nvcc").write_text(f"#!/bin/sh\necho V{version}.1\n")
        (folder / "nvcc").chmod(0o755)
        return str(folder)

    def set_up(driver, on_path=(), installed=(), wheel=None):
        for version in installed:
            nvcc(f"local/cuda-{version}", version)
        if wheel:
            nvcc("nvidia/cu13", wheel)
        monkeypatch.setenv("PATH", ":".join(nvcc(version, version) for version in on_path))
        monkeypatch.delenv("CUDA_HOME", raising=False)
        monkeypatch.setattr(toolchain, "TOOLKITS", tmp_path / "local")
        monkeypatch.setattr(toolchain, "package_folders", lambda _: [tmp_path / "nvidia"])
        monkeypatch.setattr(toolchain, "_newest_cuda_of_driver", lambda: driver)
        monkeypatch.setattr(sys, "path", list(sys.path))

    return set_up


@pytest.mark.parametrize(
    ("setting", "chosen"),
    [
        ({"driver": 12, "on_path": ["13.0", "12.6"]}, "12.6"),
        ({"driver": 12, "on_path": ["13.0"], "installed": ["12.4", "12.8"]}, "12.8"),
        ({"driver": 12, "wheel": "13.0"}, "13.0"),
        ({"driver": 13, "on_path": ["11.8"], "wheel": "13.0"}, "13.0"),
        ({"driver": None, "on_path": ["13.0", "12.6"]}, "13.0"),
    ],
)
def test_the_first_recent_nvcc_that_the_driver_runs_is_preferred(machine, setting, chosen):
    machine(**setting)
    assert toolchain.find_nvcc().version == f"{chosen}.1"


def test_a_cuda_12_driver_is_not_sent_to_the_wheel(machine):
    machine(driver=12)
    with pytest.raises(BuildError, match=r"toolkit from 12\.5") as failure:
        toolchain.find_nvcc()
    assert "pip" not in str(failure.value)


@pytest.mark.parametrize(
    ("driver", "on_path", "installs", "advises"),
    [
        (13, ["11.8"], True, False),
        (None, [], True, False),
        (13, ["11.8", "12.6"], False, False),
        (12, ["12.6"], False, False),
        (12, ["13.0"], False, True),
        (12, [], False, True),
    ],
)
def test_bootstrap_adds_the_wheel_only_where_it_helps(
    machine, capsys, driver, on_path, installs, advises
):
    machine(driver, on_path)
    assert runpy.run_path(SHIPPED / "bootstrap.py")["_needs_nvcc_wheel"]() == installs
    assert ("toolkit from 12.5" in capsys.readouterr().err) == advises


def test_bootstrap_looks_for_nvcc_with_no_package_installed(monkeypatch):
    monkeypatch.delenv("CUDA_HOME", raising=False)
    program = "import runpy; runpy.run_path('bootstrap.py')['_needs_nvcc_wheel']()"
    subprocess.run([sys.executable, "-I", "-S", "-c", program], cwd=SHIPPED, check=True)
