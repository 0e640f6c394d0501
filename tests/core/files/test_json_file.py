import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.files.json_file import MAX_BYTES, MAX_DEPTH, format_json, read_json
from cuda_cookbook.core.files.text import read_text

values = st.recursive(
    st.none() | st.integers() | st.floats(-1e9, 1e9) | st.text() | st.just("x" * 300),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(values)
def test_formatted_json_reads_back_as_it_was(value):
    assert json.loads(format_json(value)) == value


def test_a_row_of_samples_takes_one_line_however_long():
    assert len(format_json({"samples": [[1.234] * 100] * 5}).splitlines()) == 5 + 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "is empty"),
        ('{"a": [1, 2', "is truncated"),
        ('{"a": "tex', "is truncated"),
        ('{"a": 1 "b": 2}', "not valid JSON"),
        ('{"a": {"b": 1, "b": 2}}', "duplicate key 'b'"),
        ("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "deeper than the limit"),
        ("[" * 100_000, "deeper than the limit"),
        ("[" + "{}," * 1_000_000 + "0]", "limit of 1,000,000 lists and objects"),
        (json.dumps(dict.fromkeys(range(100_001))), "limit of 100,000 keys"),
        ("1" * 5000, "too many digits"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_json_is_refused_by_name_and_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(CookbookError, match=f"bad.json: .*{cause}"):
        read_json(tmp_path / "bad.json")


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "huge.json").open("w") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(CookbookError, match="larger than the limit"):
        read_json(tmp_path / "huge.json")


def test_brackets_in_strings_do_not_count_towards_the_depth(tmp_path):
    document = ["\\", "", '"' + "[" * 99]
    for _ in range(MAX_DEPTH - 1):
        document = {"{": document}
    (tmp_path / "deep.json").write_text(json.dumps(document))
    assert read_json(tmp_path / "deep.json") == document


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize(
    "text", ["é", "1.2× in 35 µs · ±", "naïve “façade” – ü", "µ" + "0" * 999], ids=len
)
def test_a_short_or_mostly_plain_file_keeps_its_accents(tmp_path, encoding, text):
    (tmp_path / "a.json").write_text(f'{{"a": "{text}"}}', encoding)
    assert read_json(tmp_path / "a.json") == {"a": text}


@pytest.mark.parametrize("text", ["✅ ✅ é", "悔堡虹腹悔", "显卡 µs", "Ядро"], ids=ascii)
@pytest.mark.parametrize("padding", [0, 40])
def test_valid_utf_8_is_never_read_as_another_encoding(tmp_path, text, padding):
    typed = f"seed: 7 # {text}\n" + "samples: 100\n" * padding
    (tmp_path / "a.yaml").write_text(typed, "utf-8")
    assert read_text(tmp_path / "a.yaml", 1000) == typed
