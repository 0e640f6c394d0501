import platform
import subprocess
import sys

import pytest

FAULTS_IN_A_SECOND_ROUND = """
import resource
from cuda_cookbook.harness.measure.sampler import keep_freed_pages

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    outputs = [b"x" * (1 << 20) for _ in range(32)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

keep_freed_pages()
print(faults(), faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_freed_outputs_are_not_faulted_in_again():
    printed = subprocess.check_output([sys.executable, "-c", FAULTS_IN_A_SECOND_ROUND])
    first, second = map(int, printed.split())
    assert second <= first / 10
