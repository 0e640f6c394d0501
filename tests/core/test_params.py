import codecs

import pytest

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.paths import DEFAULT_PARAMS

TEXT = "# réglages\ntolerance:\n  atol: 4.0e-3\nbench:\n  samples: 200\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "my réglages.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_params(path)

    return load


def test_a_partial_file_changes_only_its_own_keys(load):
    params, defaults = load(TEXT), load_params(DEFAULT_PARAMS)
    assert (params.tolerance.atol, params.bench.samples) == (0.004, 200)
    assert (params.tolerance.rtol, params.grid) == (defaults.tolerance.rtol, defaults.grid)


def test_the_current_folders_file_wins_over_the_shipped_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_params() == load_params(DEFAULT_PARAMS)
    (tmp_path / "params.yaml").write_text("seed: 7")
    assert load_params().seed == 7


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("  ", "\t"),
        TEXT.replace("4.0e-3", "4e-3"),
        TEXT.replace("200", '"200"'),
        TEXT.replace("200", "2e2"),
        TEXT.replace("200", "0200"),
        TEXT + "gate:\n",
    ],
)
def test_other_spellings_read_the_same(load, content):
    assert load(content) == load(TEXT)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("bench:\n  sample: 100", "unknown key bench.sample; did you mean bench.samples"),
        ("bench:\n  samples: 3", "bench.samples should be greater than or equal to 10, not"),
        ("bench:\n  samples: 10.5", "bench.samples should be a valid integer"),
        ("bench:\n  processes: yes", "bench.processes should be a number"),
        ("tolerance:\n  atol: nan", "tolerance.atol"),
        ("grid:\n  seq: [0]", r"grid.seq\[0\] should be greater"),
        ("bench: 5", "bench should hold keys and values"),
        ("seed: 1\nseed: 2", "duplicate key 'seed' at line 2"),
        ("grid:\n  seq: [448, 5", "truncated"),
        ("bench:\n  samples: 100\n\tcache: warm", "line 3 is indented with a tab"),
        ("bench:\n\tsamples: 100\n  cache: warm", "line 2 is indented with a tab"),
        ("grid:\n  seq: [1]\n \tdim: 64", "line 3 is indented with a tab"),
        ("seed: !!python/name:os.getcwd", "not valid YAML"),
        ("seed: " + "[" * 5000, "deeper than the limit"),
        (LAUGHS, "aliases expanded"),
        ("seed: &loop [*loop]", "aliases expanded"),
        ("#" * 70_000, "larger than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_by_name_and_cause(load, content, cause):
    with pytest.raises(CookbookError, match=f"my réglages.yaml: .*{cause}"):
        load(content)
