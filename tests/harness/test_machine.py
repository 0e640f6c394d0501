import pytest

from cuda_cookbook.core.errors import CookbookError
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
