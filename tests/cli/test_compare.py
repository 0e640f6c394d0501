import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cuda_cookbook.cli.main import run
from cuda_cookbook.results.receipts.store import to_document, write_receipts

CONFIG = {"batch": 32, "heads": 8, "seq": 512, "dim": 64}


def latencies(median_ms, count=100):
    return [median_ms * (0.99 + 0.02 * index / count) for index in range(count)]


def plain(samples, **metadata):
    return {"metadata": metadata, "results": [{"config": CONFIG, "raw_latencies": samples}]}


def summary(median_ms):
    interval = [0.99 * median_ms, 1.01 * median_ms]
    statistics = {"median_ms": median_ms, "ci95_ms": interval, "n_samples": 100}
    return {"config": CONFIG, "statistics": statistics}


@pytest.fixture
def compare(tmp_path, capsys, monkeypatch):
    """Each side is a list of receipts, a plain document, or a file's bytes."""
    monkeypatch.chdir(tmp_path)

    def compare(new, old, *flags):
        for name, side in (("new.json", new), ("old.json", old)):
            if isinstance(side, list):
                write_receipts(side, tmp_path / name)
            else:
                content = side if isinstance(side, bytes) else json.dumps(side).encode()
                (tmp_path / name).write_bytes(content)
        code = run(["compare", "new.json", "old.json", "--json", *flags])
        return code, json.loads(capsys.readouterr().out)

    return compare


@pytest.mark.parametrize(
    ("medians_us", "verdict", "exit_code"),
    [
        ({512: 30, 640: 66}, "regressed", 1),
        ({512: 30, 640: 57}, "improved", 0),
        ({512: 40, 640: 57}, "maintained", 0),
        ({512: 40, 640: 60}, "inconclusive", 2),
    ],
)
def test_the_whole_verdict_is_the_first_that_any_case_has(
    compare, bench_receipt, medians_us, verdict, exit_code
):
    code, result = compare([bench_receipt(medians_us)], [bench_receipt({512: 40, 640: 60})])
    assert (code, result["verdict"], len(result["cases"])) == (exit_code, verdict, 2)


def test_baselines_are_gated_only_where_there_is_nothing_else(compare, bench_receipt):
    ours = bench_receipt({512: 40})
    slow, fast = (bench_receipt({512: us}, "cudnn", "baseline") for us in (70, 50))
    assert compare([ours, slow], [ours, fast])[1]["verdict"] == "inconclusive"
    assert compare([slow], [fast])[1]["verdict"] == "regressed"
    assert "holds only baselines" in compare([fast], [ours, fast])[1]["error"]


def test_contenders_pair_by_name_or_else_by_case(compare, bench_receipt):
    hopper, portable = bench_receipt({512: 40}), bench_receipt({512: 80}, "portable")
    slower = bench_receipt({512: 90}, "portable")
    cases = compare([slower, hopper], [hopper, portable])[1]["cases"]
    verdicts = {case["contender"]: case["verdict"] for case in cases}
    assert verdicts == {"hopper": "inconclusive", "portable": "regressed"}
    assert "lacks hopper on s512" in compare([portable], [hopper, portable])[1]["error"]
    mine = bench_receipt({512: 60}, "mine.cu", "candidate")
    assert compare([mine], [portable])[1]["verdict"] == "improved"
    assert compare([mine], [portable, hopper])[1]["verdict"] == "regressed"


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ({512: None, 640: 30}, "hopper on s512 failed its correctness check: row 3"),
        ({512: 20}, "new.json lacks hopper on s640"),
        ({448: 20}, "no case in common"),
    ],
)
def test_a_faster_file_still_fails_when_it_is_wrong_or_incomplete(
    compare, bench_receipt, new, cause
):
    code, result = compare([bench_receipt(new)], [bench_receipt({512: 40, 640: 60})])
    assert (code, result["verdict"]) == (1, None)
    assert cause in result["error"]


def test_different_gpus_fail_unless_they_are_allowed(compare, bench_receipt):
    new, old = [bench_receipt({512: 30}, gpu="NVIDIA H200")], [bench_receipt({512: 40})]
    assert "different GPU models" in compare(new, old)[1]["error"]
    assert compare(new, old, "--allow-different-gpus")[1]["verdict"] == "improved"
    assert compare(new, plain(latencies(0.04), gpu="L4"))[0] == 1
    assert compare(old, plain(latencies(0.04), gpu="h100"))[0] == 2


def test_a_receipt_compares_with_a_plain_file_in_milliseconds(compare, bench_receipt):
    code, result = compare([bench_receipt({512: 40, 640: 60})], plain(latencies(0.05)))
    assert (code, result["verdict"]) == (0, "improved")
    assert result["cases"][0]["ratio"] == pytest.approx(0.8, rel=0.01)


def test_a_summary_can_only_regress_and_says_so(compare):
    assert compare(plain(latencies(0.4)), summary(0.321))[1]["verdict"] == "regressed"
    code, result = compare(plain(latencies(0.1)), summary(0.321))
    assert (code, result["cases"][0]["p_value"]) == (2, None)
    assert any("old.json has no samples" in note for note in result["notes"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_other_encodings_and_quoted_numbers_read_the_same(compare, encoding):
    samples = latencies(0.04)
    config = {key: str(value) for key, value in reversed(CONFIG.items())}
    typed = {"results": [{"config": config, "raw_latencies": [str(ms) for ms in samples]}]}
    content = json.dumps(typed, indent=1).replace("\n", "\r\n").encode(encoding)
    new = plain(latencies(0.03))
    assert compare(new, content) == compare(new, plain(samples))


@pytest.mark.parametrize(
    ("old", "cause"),
    [
        (plain([*latencies(1), float("nan")]), "raw_latencies[100] is NaN"),
        (plain([*latencies(1), -1]), "raw_latencies[100] is negative"),
        (plain([*latencies(1), None]), "raw_latencies[100] should be a valid number"),
        (plain(latencies(1, 3)), "too few samples: 3"),
        ({"results": 2 * plain(latencies(1))["results"]}, "duplicate result"),
        ({"config": CONFIG, "statistics": {"median_ms": 1, "ci95_ms": [2, 3]}}, "ci95_ms"),
        ({"format_version": 3}, "format version 3"),
        ({"latency": 1}, "is not a receipt"),
        (json.dumps(plain(latencies(1))).encode()[:300], "is truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_exits_1_with_its_name_and_the_cause(compare, old, cause):
    code, result = compare(plain(latencies(1)), old)
    assert code == 1
    assert result["error"].startswith("old.json: ")
    assert cause in result["error"]


def test_a_name_stays_text_in_the_markdown_table(compare, bench_receipt, tmp_path):
    receipts = [bench_receipt({512: 40}, "<b>a|b</b> $(x)", "candidate")]
    compare(receipts, receipts, "--markdown", "summary.md")
    text = (tmp_path / "summary.md").read_text()
    header, _, row = (line for line in text.splitlines() if line.startswith("|"))
    assert row.count("|") == header.count("|")
    assert "&#60;b&#62;a&#124;b&#60;/b&#62; &#36;(x)" in row


def test_the_gate_imports_no_torch():
    script = "import sys, cuda_cookbook.cli.compare; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def checked(correctness, key="correctness"):
    return {"results": [{"config": CONFIG, "raw_latencies": latencies(0.5), key: correctness}]}


@pytest.mark.parametrize(
    "outcome", [False, 0, 0.0, "0", "no", " FAILED ", None, "", "maybe", [], -1, float("nan")]
)
def test_a_check_that_did_not_clearly_pass_gets_no_verdict(compare, outcome):
    whole_file = plain(latencies(0.5)) | {"correctness": outcome}
    forms = [outcome, {"passed": outcome}, {"Passed": outcome}, {"ok": outcome}]
    for new in (*map(checked, forms), checked(outcome, "Correctness"), whole_file):
        code, result = compare(new, plain(latencies(1)))
        assert (code, "correctness" in result["error"]) == (1, True)


@pytest.mark.parametrize("check", [True, 1, "yes", {"passed": "True"}, {"max_abs_error": 1e-3}])
def test_a_check_that_passed_or_gives_only_figures_is_compared(compare, check):
    assert compare(checked(check), plain(latencies(1)))[1]["verdict"] == "improved"


@pytest.mark.parametrize(("one", "other"), [(1 << 24, 16777216.0), ("1e3", 1000), (True, 1)])
def test_a_number_names_one_case_however_it_is_spelt(compare, bench_receipt, one, other):
    def receipt(value):
        document = to_document([bench_receipt({512: 40})])
        document["cases"][0]["case"]["config"] = {"N": value}
        return document

    def typed(value):
        return {"config": {"N": value}, "raw_latencies": latencies(0.04)}

    for new, old in [(receipt, receipt), (receipt, typed), (typed, receipt), (typed, typed)]:
        assert compare(new(one), old(other))[1]["verdict"] == "inconclusive"
    assert compare(typed([{"a": 2.0}]), typed([{"a": 2}]))[1]["verdict"] == "inconclusive"
    assert "no case in common" in compare(receipt(2**53), receipt(2**53 + 1))[1]["error"]


@pytest.mark.parametrize(("median_us", "words"), [(90.6, "9.4% faster"), (102, "2.0% slower")])
def test_a_maintained_verdict_says_which_way(compare, bench_receipt, capsys, median_us, words):
    sides = [bench_receipt({512: median_us})], [bench_receipt({512: 100})]
    (case,) = compare(*sides, "--markdown", "summary.md")[1]["cases"]
    assert (case["verdict"], case["change"]) == ("maintained", words)
    assert run(["compare", "new.json", "old.json"]) == 0
    for text in (capsys.readouterr().out, Path("summary.md").read_text()):
        assert f"Verdict: maintained (1 of 1), {words}" in text


def test_a_baseline_too_noisy_to_show_a_slowdown_is_named(compare, bench_receipt):
    old = to_document([bench_receipt({512: 40})])
    old["cases"][0]["timing"]["samples_us"][0] = [60] * 20
    code, result = compare([bench_receipt({512: 44})], old)
    assert (code, "old.json is too noisy" in result["notes"][0]) == (2, True)


@pytest.mark.parametrize("junk", ["x", None, True, [], float("nan")], ids=repr)
@pytest.mark.parametrize(
    "place", ["samples", "processes", "cases", "settings", "config", "raw_latencies", "ci95_ms"]
)
def test_a_flood_of_junk_is_refused_at_its_first_item(compare, bench_receipt, junk, place):
    flood, document = [junk] * 50_000, to_document([bench_receipt({512: 40})])
    timing = document["cases"][0]["timing"]
    if place in ("samples", "processes"):
        timing["samples_us"] = [flood] if place == "samples" else flood
    elif place == "cases":
        document["cases"] = flood
    elif place == "settings":
        document["settings"] = {str(key): [junk] for key in range(len(flood))}
    elif place == "config":
        document = {"config": {"sizes": flood}, "raw_latencies": latencies(1)}
    elif place == "raw_latencies":
        document = plain(flood)
    else:
        document = {"config": {}, "statistics": {"median_ms": 1, "ci95_ms": flood}}
    code, result = compare(document, plain(latencies(1)))
    assert (code, result["error"][:10]) == (1, "new.json: ")
    assert not re.search(r"and \d\d+ more", result["error"])


@pytest.mark.parametrize("name", ["old.json", "notes.md"])
@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_markdown_replaces_no_file_of_the_users(compare, name, link):
    side = plain(latencies(1))
    compare(side, side)
    Path("notes.md").write_text("### My notes")
    before = Path(name).read_bytes()
    if link:
        link(Path("out.md"), name)
    code, result = compare(side, side, "--markdown", "out.md" if link else name)
    assert (code, "give --markdown another file" in result["error"]) == (1, True)
    assert Path(name).read_bytes() == before


def test_markdown_replaces_an_empty_file_and_its_own_table_through_a_link(compare):
    Path("summary.md").touch()
    Path("link.md").symlink_to("summary.md")
    for median_ms, verdict in [(2, "regressed"), (0.5, "improved")]:
        compare(plain(latencies(median_ms)), plain(latencies(1)), "--markdown", "link.md")
        assert Path("summary.md").read_text().startswith(f"### Verdict: {verdict}")
