import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from cuda_cookbook.core.paths import SHIPPED
from cuda_cookbook.results.report.readme import END, START


def copy_of(project, tmp_path, *parts):
    for part in parts:
        shutil.copytree(project / "receipts" / part, tmp_path / "receipts" / part)
    return tmp_path


def test_the_ladder_shows_each_gain_beside_its_claim_and_names_a_loss(project, report, tmp_path):
    code, out, _ = report(copy_of(project, tmp_path, "h100/attention"), "attention", "--json")
    (ladder,) = json.loads(out)["tables"]
    rows = {row["rung"]: row for row in ladder["rows"]}
    assert code == 0
    assert rows["tensor-cores"]["gain over parent"] == "1.25× (1.24–1.26)"
    assert rows["tensor-cores"]["note"] == "claimed: 30–50%"
    assert "loses" in ladder["rows"][-1]["note"]
    assert [name for name, row in rows.items() if "stale" in row["time"]] == ["naive"]


def test_a_gain_over_a_former_parent_is_not_shown_as_the_rungs(project, report, tmp_path):
    folder = copy_of(project, tmp_path, "h100/attention")
    file = folder / "receipts/h100/attention/tensor-cores.bench.json"
    receipt = json.loads(file.read_text())
    for case in receipt["cases"]:
        case["timing"]["over_parent"]["against"] = "naive"
    file.write_text(json.dumps(receipt))
    (ladder,) = json.loads(report(folder, "attention", "--json")[1])["tables"]
    gains = {row["rung"]: row["gain over parent"] for row in ladder["rows"]}
    assert not gains["tensor-cores"]
    assert gains["padded"]


def test_a_users_name_stays_text_in_a_plot(project, report, hostile_name, tmp_path):
    pytest.importorskip("matplotlib")
    _, out, _ = report(copy_of(project, tmp_path, "h100/add"), "add", "--json")
    plots = [ElementTree.parse(tmp_path / file).getroot() for file in json.loads(out)["plots"]]
    assert sum(hostile_name in list(plot.itertext()) for plot in plots) == 2


def test_another_card_is_chosen_by_name(project, report, tmp_path):
    folder = copy_of(project, tmp_path, "h100/add", "l4")
    assert "NVIDIA L4" in report(folder, "add", "--card", "l4")[1]
    code, _, error = report(folder, "--card", "a100")
    assert (code, "h100, l4" in error) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ((), 2, "no receipts"),
        (("atention",), 1, "no recipe is named"),
        (("--draft",), 1, "goes with --site"),
        (("--site", "--readme"), 1, "not allowed"),
    ],
)
def test_a_mistake_is_named(report, tmp_path, arguments, code, cause):
    result = report(tmp_path, *arguments)
    assert result[0] == code
    assert cause in result[2]


def test_the_readme_changes_only_between_its_marks(project, report, tmp_path):
    readme = copy_of(project, tmp_path, "h100/softmax") / "README.md"
    readme.write_text(f"above\n{START}\nold figures\n{END}\nbelow\n")
    assert report(tmp_path, "--readme")[0] == 0
    once = readme.read_text()
    assert once.startswith(f"above\n{START}") and once.endswith(f"{END}\nbelow\n")
    assert "old figures" not in once
    shown, file = re.findall(r"\[([\d.]+)× \(.*?\)\]\((.*?)\)", once)[0]
    timing = json.loads((tmp_path / file).read_text())["cases"][0]["timing"]
    assert float(shown) == pytest.approx(timing["speedups"][0]["ratio"], abs=0.005)
    report(tmp_path, "--readme")
    assert readme.read_text() == once


def test_a_readme_without_the_marks_is_left_alone(project, report, tmp_path):
    readme = copy_of(project, tmp_path, "h100/add") / "README.md"
    readme.write_text("mine")
    code, _, error = report(tmp_path, "--readme")
    assert (code, START in error, readme.read_text()) == (1, True, "mine")


@pytest.mark.skipif(not any(SHIPPED.glob("receipts/h*")), reason="needs a Hopper card's receipts")
def test_the_committed_readme_quotes_the_committed_receipts(report, tmp_path):
    shutil.copy(SHIPPED / "README.md", tmp_path)
    assert report(copy_of(SHIPPED, tmp_path, ""), "--readme")[0] == 0
    rewritten = (tmp_path / "README.md").read_text()
    assert rewritten == (SHIPPED / "README.md").read_text(), "run `cookbook report --readme`"


def test_a_report_does_not_import_torch(project, tmp_path):
    program = (
        "import sys; from cuda_cookbook.cli.main import run;"
        "sys.exit(run(['report', 'transpose']) or 'torch' in sys.modules)"
    )
    folder = copy_of(project, tmp_path, "h100/transpose")
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)


def test_a_linked_readme_keeps_its_link_its_encoding_and_its_line_ends(project, report, tmp_path):
    target = copy_of(project, tmp_path, "h100/softmax") / "about.md"
    above = "café\r\n".encode("cp1252")
    target.write_bytes(above + f"{START}\r\n{END}\r\n".encode())
    (tmp_path / "README.md").symlink_to(target)
    assert report(tmp_path, "--readme")[0] == 0
    after = target.read_bytes()
    assert after.startswith(above) and b"softmax" in after
    assert after.count(b"\n") == after.count(b"\r\n")
