import pytest

from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.variant import Unit

KERNEL = """\
#include "value.h"
#ifdef SMUGGLED
#error a flag reached the compiler
#endif
namespace demo {
__global__ void fill(int* out) {
  __shared__ int staged[32];
  staged[threadIdx.x] = VALUE + *out;
  __syncthreads();
  out[threadIdx.x] = staged[31 - threadIdx.x];
}
}
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "le cache é"
    monkeypatch.setenv("COOKBOOK_CACHE", str(folder))
    monkeypatch.delenv("CUDAFLAGS", raising=False)
    return folder


@pytest.fixture
def make_unit(tmp_path):
    def make(value=1, folder="naïve kernels, $(exit 1)", text=KERNEL, **fields):
        source = tmp_path / folder / "my `kernel`.cu"
        source.parent.mkdir(exist_ok=True)
        source.write_text(text)
        source.with_name("value.h").write_text(f"#define VALUE {value}\n")
        return Unit(source, **{"config": (), "capability": DEFAULT_CAPABILITY, **fields})

    return make
