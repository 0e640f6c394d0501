from cuda_cookbook.build.builder import BuildError, try_build

# The accumulator is read while the product is still in flight, so ptxas must make it wait.
SERIALISED = r"""
__global__ void hasty(float* out, unsigned long long descriptor, int turns) {
  float d[4] = {};
  for (int turn = 0; turn < turns; ++turn) {
    asm volatile("wgmma.fence.sync.aligned;");
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(descriptor));
    asm volatile("wgmma.commit_group.sync.aligned;");
    out[turn] = d[0];
    asm volatile("wgmma.wait_group.sync.aligned 1;");
  }
}
"""


def test_a_serialised_wgmma_fails_a_tuned_unit_in_ci(make_unit, monkeypatch):
    monkeypatch.setenv("COOKBOOK_FAIL_ON_SPILL", "1")
    (result,) = try_build([make_unit(text=SERIALISED, tuned=True)]).values()
    assert isinstance(result, BuildError)
    assert "ptxas serialised" in str(result)
