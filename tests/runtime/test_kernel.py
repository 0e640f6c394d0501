import ctypes
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.build import toolchain
from cuda_cookbook.build.builder import build_shim
from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.core.errors import BuildError, CookbookError
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness.environment import PROBE_SOURCE as PROBE
from cuda_cookbook.runtime import kernel as kernels
from cuda_cookbook.runtime.kernel import Kernel, capability_of, load

# Runs on the host, and writes down what it was given.
ECHO = """
#include "common/call.h"
extern "C" __attribute__((visibility("default"))) const char* cookbook_entry(
    const cookbook::Call* call) {
  if (call->scalar_count == 0) return "no scalar was given";
  const cookbook::Tensor& x = call->inputs[1];
  double* out = call->outputs[0].as<double>();
  for (double value : {1.0 * call->inputs[0].present(), 1.0 * x.rank, 1.0 * x.size[0],
                       1.0 * x.stride[1], 1.0 * *x.as<float>(), call->scalars[0], 1.0 * ECHO_TAG}) {
    *out++ = value;
  }
  return nullptr;
}
"""


@pytest.fixture(scope="module")
def echo_unit(tmp_path_factory):
    source = tmp_path_factory.mktemp("echo") / "echo.cu"
    source.write_text("#include <initializer_list>\n" + ECHO)
    return Unit(source, (("echo_tag", 7),), DEFAULT_CAPABILITY)


@pytest.fixture
def echo(echo_unit):
    return load(echo_unit)


@pytest.fixture
def out():
    return torch.zeros(7, dtype=torch.float64)


def test_a_kernel_sees_views_absent_tensors_scalars_and_its_config(echo, out):
    x = torch.arange(12.0, requires_grad=True).view(3, 4).T[1:]
    echo([None, x], (out, None), [2**40 + 1])
    assert out.tolist() == [0, 2, 3, 4, 1, 2**40 + 1, 7]


def test_a_prepared_launch_keeps_its_layout_and_takes_new_addresses(echo, out):
    relaunch = echo.prepare([None, torch.zeros(3, 4).T], [torch.empty_like(out), None], [0.5])
    x = torch.full((3, 4), 9.0).T
    relaunch([x.data_ptr(), out.data_ptr()])
    assert out.tolist() == [0, 2, 4, 4, 9, 0.5, 7]
    with pytest.raises(struct.error):
        relaunch([out.data_ptr()])
    with pytest.raises(CookbookError, match="no scalar was given"):
        echo.prepare([], [out])([out.data_ptr()])


def test_a_loaded_unit_never_touches_its_files_again(echo, echo_unit):
    echo_unit.source.unlink()
    assert load(echo_unit) is echo


@pytest.mark.parametrize(
    ("inputs", "scalars", "cause"),
    [
        ([None, torch.ones(1, 1)], [], "echo.cu .* failed: no scalar was given"),
        ([torch.ones(1, dtype=torch.complex64)], [1], "takes only fp16"),
        ([torch.ones([1] * 9)], [1], "at most 8 axes"),
        ([torch.ones(1, device="meta")], [1], "kind of device"),
        ([torch.ones(1)] * 17, [1], "at most 16"),
    ],
)
def test_a_refused_launch_names_the_cause_and_keeps_no_tensor(echo, out, inputs, scalars, cause):
    owners = out._use_count(), sys.getrefcount(out)
    with pytest.raises(CookbookError, match=cause):
        echo(inputs, [out], scalars)
    assert (out._use_count(), sys.getrefcount(out)) == owners


@pytest.mark.parametrize("handle", [-1, 0x7F0000001000])
def test_the_shim_takes_no_address(echo, out, handle):
    with pytest.raises(RuntimeError, match="no loaded kernel"):
        torch.ops.cookbook_shim.launch(handle, [], [out], [])


@pytest.mark.parametrize(("value", "forced"), [("1", True), ("0", False), ("", False)])
def test_the_portable_switch_is_read_on_every_call(monkeypatch, value, forced):
    monkeypatch.setenv("COOKBOOK_PORTABLE", value)
    assert kernels.portable_forced() == forced


def test_a_library_without_an_entry_point_says_how_to_add_one():
    with pytest.raises(BuildError, match="COOKBOOK_ENTRY"):
        Kernel(build_shim().library, "mine.cu")


def test_too_old_a_torch_is_named_before_anything_is_loaded(monkeypatch, echo_unit):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    with pytest.raises(BuildError, match=r"torch 2\.10 or later, not 2\.9\.1"):
        load(Unit(echo_unit.source, (("echo_tag", 8),), DEFAULT_CAPABILITY))


def test_too_old_a_driver_fails_the_load_so_that_an_op_can_fall_back(monkeypatch):
    monkeypatch.setattr(toolchain, "_newest_cuda_of_driver", lambda: 11)
    with pytest.raises(BuildError, match="driver runs CUDA 11 at most"):
        load(Unit(PROBE, (), (8, 6), fast_math=True))


def test_a_shim_that_does_not_fit_says_what_to_do(monkeypatch, tmp_path):
    foreign = tmp_path / "library.so"
    foreign.write_bytes(b"built elsewhere")
    monkeypatch.setattr(kernels, "_shim_library", lambda: foreign)
    with pytest.raises(BuildError, match=r"does not load under torch .* install from source"):
        kernels._load_shim.__wrapped__()


@pytest.fixture
def count_up():
    return load(Unit(PROBE, (), capability_of("cuda")))


@pytest.mark.gpu
def test_a_launch_joins_the_callers_stream_and_graph(count_up):
    counted = torch.zeros(2, 8, dtype=torch.int32, device="cuda")
    relaunch = count_up.prepare([], [counted[0]])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        count_up([], [counted[0]])
        relaunch([counted[1].data_ptr()])
    assert not counted.any()
    graph.replay()
    assert counted.tolist() == [list(range(8))] * 2


@pytest.mark.gpu
def test_a_new_thread_can_launch(count_up):
    counted = torch.zeros(8, dtype=torch.int32, device="cuda")
    thread = threading.Thread(target=count_up, args=([], [counted]))
    thread.start()
    thread.join()
    assert counted.tolist() == list(range(8))


@pytest.mark.gpu
def test_host_memory_never_reaches_a_gpu(count_up):
    on_host = torch.zeros(8, dtype=torch.int32)
    with pytest.raises(CookbookError, match="different devices"):
        count_up([on_host.cuda()], [on_host])
    with pytest.raises(CookbookError, match="invalid device"):
        count_up([], [on_host])


@pytest.mark.gpu
def test_a_kernel_for_another_architecture_says_so():
    other = (8, 0) if capability_of("cuda") >= DEFAULT_CAPABILITY else DEFAULT_CAPABILITY
    with pytest.raises(CookbookError, match=r"for sm_\w+ failed: no kernel image"):
        load(Unit(PROBE, (), other))([], [torch.zeros(8, dtype=torch.int32, device="cuda")])


def current_context():
    context = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
    return context.value


@pytest.mark.gpu
def test_a_launch_leaves_a_green_context_current():
    q = torch.randn(2, 4, 256, 64, dtype=torch.float16, device="cuda")
    with cc.strict():
        expected, primary = cc.attention(q, q, q), current_context()
        torch.cuda.synchronize()
        green = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0)
        green.set_context()
        try:
            inside = current_context()
            found = cc.attention(q, q, q)
            assert current_context() == inside != primary
            torch.cuda.current_stream().synchronize()
        finally:
            green.pop_context()
    assert torch.equal(found, expected)


@pytest.mark.gpu
def test_a_launch_leaves_a_thread_without_a_context_as_it_was(count_up):
    counted = torch.zeros(8, dtype=torch.int32, device="cuda")
    relaunch = count_up.prepare([], [counted])
    with ThreadPoolExecutor(1) as thread:
        thread.submit(relaunch, [counted.data_ptr()]).result()
        assert thread.submit(current_context).result() is None
    assert counted.tolist() == list(range(8))
