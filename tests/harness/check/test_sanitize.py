from pathlib import Path

from cuda_cookbook.harness.check.sanitize import FINISHED, first_finding

# Excerpts of the tools' output on two planted kernels.
RECORDED = Path(__file__).with_name("recorded")
CLEAN = "========= COMPUTE-SANITIZER\n{}\n========= ERROR SUMMARY: 0 errors\n"


def test_memchecks_finding_is_kept_without_the_crash_that_follows():
    finding = first_finding((RECORDED / "memcheck.txt").read_text(), 1)
    assert finding.startswith("Invalid __global__ write of size 2 bytes")
    assert finding.endswith("of size 768 bytes")


def test_a_race_names_each_source_line_once():
    finding = first_finding((RECORDED / "racecheck.txt").read_text(), 1)
    assert [line.strip() for line in finding.splitlines()] == [
        "Error: Race reported between Write access at planted::attend in attention.cu:66",
        "and Read access at planted::attend in attention.cu:78",
        "and Read access at planted::attend in attention.cu:71",
    ]


def test_a_run_is_clean_only_if_it_reached_its_end():
    assert first_finding(CLEAN.format(FINISHED), 0) is None
    assert "did not finish" in first_finding(CLEAN.format(""), 0)
