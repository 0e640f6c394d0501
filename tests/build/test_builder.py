import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from cuda_cookbook.build import builder, toolchain
from cuda_cookbook.build import cache as entries
from cuda_cookbook.build.builder import BuildError, Built, build, try_build
from cuda_cookbook.build.sources import unit_digest
from cuda_cookbook.build.targets import KernelTarget
from cuda_cookbook.build.toolchain import find_tool
from cuda_cookbook.core.paths import SHIPPED

BUILD_IN_CHILD = """
import pickle, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
from cuda_cookbook.build.builder import build
build([pickle.loads(bytes.fromhex(sys.argv[1]))])
"""

SPILLING = """
__global__ void __launch_bounds__(1024, 2) hoard(volatile float* data) {
  float kept[96];
#pragma unroll
  for (int i = 0; i < 96; ++i) kept[i] = data[i];
#pragma unroll
  for (int i = 0; i < 96; ++i) data[i] = kept[95 - i];
}
"""


def start_build(unit):
    command = [sys.executable, "-c", BUILD_IN_CHILD, pickle.dumps(unit).hex()]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def entry_of(unit):
    return entries.entry_for(unit_digest(unit), KernelTarget(unit).compilers())


def test_a_unit_is_compiled_again_only_when_a_header_changes(make_unit, monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DSMUGGLED")
    unit = make_unit()
    first = build([unit])[unit]
    (kernel,) = first.kernels
    assert (kernel.name, kernel.shared_bytes, kernel.spill_bytes) == ("demo::fill", 128, 0)
    assert kernel.registers > 0

    written = first.library.stat().st_mtime_ns
    assert build([unit])[unit].library.stat().st_mtime_ns == written

    make_unit(value=2)
    assert build([unit])[unit].library.read_bytes() != first.library.read_bytes()


def test_two_processes_compile_a_unit_once_and_say_so(make_unit):
    children = [start_build(unit) for unit in [make_unit()] * 2]
    said = "".join(child.communicate(timeout=120)[1] for child in children)
    assert [child.returncode for child in children] == [0, 0]
    assert said.count("compiling") == 1


def test_a_killed_build_neither_blocks_nor_spoils_the_next(make_unit, cache):
    unit = make_unit()
    with start_build(unit) as child:
        wait_until(lambda: list(cache.glob("*.partial-*/compiler.log")))
        os.killpg(child.pid, signal.SIGKILL)
    assert not entry_of(unit).exists()
    with start_build(unit) as child:
        assert child.wait(timeout=120) == 0
    assert entries.read_entry(entry_of(unit)).kernels


def test_a_unit_that_another_process_holds_delays_no_other(make_unit, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    held, free = make_unit(folder="held", text="no C++"), make_unit(folder="free")
    with ThreadPoolExecutor() as pool:
        with entries.lock_for(entry_of(held)):
            results = pool.submit(try_build, [held, free])
            wait_until(entry_of(free).exists)
            assert not results.done()
        assert [type(result) for result in results.result().values()] == [BuildError, Built]


def test_an_edit_during_the_build_is_not_cached_as_the_old_source(make_unit, cache):
    unit = make_unit()
    old = entry_of(unit)
    with ThreadPoolExecutor() as pool:
        results = pool.submit(build, [unit])
        wait_until(lambda: list(cache.glob("*.partial-*")))
        unit.source.with_name("value.h").write_text("#define VALUE 2\n")
    assert results.result()[unit].library.parent == entry_of(unit)
    assert not old.exists()


def test_a_compile_error_names_the_users_file_and_line(make_unit):
    unit = make_unit(text="\n\nint broken = undeclared;\n")
    with pytest.raises(BuildError, match="did not compile") as failure:
        build([unit])
    assert f"{unit.source}(3): error" in str(failure.value)


def test_a_tuned_unit_that_spills_warns_a_user_and_fails_ci(make_unit, monkeypatch):
    warnings = []
    monkeypatch.setattr(builder.log, "warning", lambda _, text: warnings.append(text))
    monkeypatch.delenv("COOKBOOK_FAIL_ON_SPILL", raising=False)
    tuned = make_unit(text=SPILLING, tuned=True)
    for _ in range(2):
        assert build([tuned])[tuned].kernels[0].spill_bytes > 0
    assert ["spills" in text for text in warnings] == [True]

    assert "\nexport COOKBOOK_FAIL_ON_SPILL=1\n" in (SHIPPED / ".ci/run").read_text()
    monkeypatch.setenv("COOKBOOK_FAIL_ON_SPILL", "1")
    assert build([replace(tuned, tuned=False)])
    with pytest.raises(BuildError, match=r"spills \d+ bytes"):
        build([tuned])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("library.so", lambda data: data[:100]),
        ("library.so", lambda data: bytes(len(data))),
        ("library.so", lambda data: data[:-999] + bytes([data[-999] ^ 1]) + data[-998:]),
        ("manifest.json", lambda data: bytes(len(data))),
        ("manifest.json", lambda data: data.replace(b'"registers": ', b'"registers": 9')),
    ],
    ids=["truncated", "zeroed", "one bit", "zeroed manifest", "altered manifest"],
)
def test_a_damaged_entry_is_built_again(make_unit, name, damage):
    unit = make_unit()
    first = build([unit])[unit]
    file = first.library.with_name(name)
    file.write_bytes(damaged := damage(file.read_bytes()))
    assert build([unit])[unit] == first
    assert file.read_bytes() != damaged


def test_one_ctrl_c_ends_the_wait_for_another_process(make_unit):
    unit = make_unit()
    with entries.lock_for(entry_of(unit)):
        child = start_build(unit)
        try:
            assert "waiting for another process" in child.stderr.readline()
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()


def test_a_precompiled_kernel_gives_way_to_one_that_the_driver_runs(
    make_unit, tmp_path, monkeypatch
):
    unit, shipped = make_unit(), tmp_path / "shipped"
    own = build([unit])[unit]
    (scratch := tmp_path / "scratch").mkdir()
    shutil.copy(own.library, scratch)
    shipped.mkdir()
    entries.publish(scratch, shipped / unit_digest(unit), own.kernels, "99.0.0")
    monkeypatch.setattr(entries, "PRECOMPILED", shipped)
    for driver, compiler in [(99, "99.0.0"), (98, own.compiler)]:
        monkeypatch.setattr(toolchain, "_newest_cuda_of_driver", lambda driver=driver: driver)
        assert build([unit])[unit].compiler == compiler


def test_without_nvcc_only_the_precompiled_architecture_is_found(make_unit, tmp_path, monkeypatch):
    unit = make_unit()
    built = build([unit])[unit]
    entries.export(built, unit_digest(unit), tmp_path / "shipped")
    monkeypatch.setattr(entries, "PRECOMPILED", tmp_path / "shipped")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))

    assert build([unit])[unit].library.is_relative_to(tmp_path / "shipped")
    with pytest.raises(BuildError, match=r"sm_89.*nvcc was not found.*install"):
        build([replace(unit, capability=(8, 9))])


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("MAX_JOBS", "many", "MAX_JOBS must be"),
        ("MAX_JOBS", "0", "MAX_JOBS must be"),
        ("CXX", "no-such-c++", "host compiler no-such-c"),
        ("CUDAFLAGS", "'-G", "CUDAFLAGS cannot be split"),
        ("CUDAFLAGS", "-DSMUGGLED", "a flag reached the compiler"),
        ("COOKBOOK_CACHE", "/dev/null/cache", "COOKBOOK_CACHE moves it"),
    ],
)
def test_a_bad_setting_is_named(make_unit, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with pytest.raises(BuildError, match=cause):
        build([make_unit()])


@pytest.mark.skipif(not find_tool("ccache"), reason="needs ccache")
def test_ccache_serves_a_second_cache_with_the_same_resources(make_unit, tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    unit = make_unit()
    first = build([unit])[unit]
    monkeypatch.setenv("COOKBOOK_CACHE", str(tmp_path / "second"))
    assert build([unit])[unit].kernels == first.kernels
    statistics = subprocess.check_output([find_tool("ccache").path, "--print-stats"], text=True)
    assert "cache_hit\t1\n" in statistics


def test_a_temporary_folder_may_have_any_name(make_unit, tmp_path, monkeypatch):
    (folder := tmp_path / 'it\'s "temporary"').mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("CCACHE_DISABLE", "1")
    unit = make_unit()
    assert build([unit])[unit].library.is_file()
