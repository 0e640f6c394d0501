import pynvml
import pytest

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness import machine
from cuda_cookbook.harness.machine import describe_machine, folder_name, resolve_device


@pytest.mark.parametrize(
    ("gpu", "folder"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("NVIDIA H200", "h200"),
        ("NVIDIA L4", "l4"),
        ("NVIDIA GeForce RTX 4060 Laptop GPU", "rtx-4060-laptop"),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", "a100-80gb-mig-1g-10gb"),
    ],
)
def test_each_model_of_card_has_its_own_folder(gpu, folder):
    assert folder_name(gpu) == folder


@pytest.mark.parametrize("text", ["", "gpu", "cuda:", "cuda:-1", "cuda:9999"])
def test_a_device_that_does_not_exist_is_named(text):
    with pytest.raises(CookbookError, match=text or "''"):
        resolve_device(text)


@pytest.mark.gpu
def test_a_gpu_is_the_default_and_is_described_in_full():
    assert resolve_device(None) == "cuda:0"
    assert None not in describe_machine("cuda:0").model_dump(exclude={"nvcc"}).values()


SUCCESSORS = {"nvmlDeviceGetTemperatureV": 70, "nvmlDeviceGetCurrentClocksEventReasons": 0}
DEPRECATED = {"nvmlDeviceGetTemperature": 40, "nvmlDeviceGetCurrentClocksThrottleReasons": 0x4}


@pytest.mark.parametrize(
    ("in_driver", "not_in_binding", "expected"),
    [
        (SUCCESSORS | DEPRECATED, (), (70, ())),
        (SUCCESSORS, DEPRECATED, (70, ())),
        (DEPRECATED, (), (40, ("power cap",))),
        (SUCCESSORS | DEPRECATED, SUCCESSORS, (40, ("power cap",))),
    ],
)
def test_nvml_is_asked_by_the_newest_call_that_it_has(
    monkeypatch, in_driver, not_in_binding, expected
):
    def missing(name):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

    monkeypatch.setattr(machine, "_start_nvml", lambda: None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", missing)
    for name, answer in in_driver.items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer, raising=False)
    for name in not_in_binding:
        monkeypatch.delattr(pynvml, name)
    state = machine.read_gpu_state(object(), own_processes=1)
    assert (state.temperature_c, state.throttle_reasons) == expected


@pytest.mark.gpu
def test_a_gpu_tells_its_temperature():
    assert 0 < machine.read_gpu_state(machine.nvml_handle("cuda:0"), 1).temperature_c < 110


def test_triton_is_named_without_being_imported(tmp_path, monkeypatch):
    (record := tmp_path / "triton-3.99.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: triton\nVersion: 3.99.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert describe_machine.__wrapped__("cpu").triton == "3.99.0"


@pytest.mark.gpu
def test_nvml_gives_the_capability_that_torch_will():
    assert machine.capability_of_all_cards() == describe_machine("cuda:0").capability
