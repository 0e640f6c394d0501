import json
import os

import pytest

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.results.receipts.store import (
    file_receipts,
    load_all,
    read_receipts,
    write_receipts,
)


@pytest.mark.parametrize("count", [1, 3])
def test_receipts_read_back_as_they_were_written(bench_receipt, tmp_path, count):
    receipts = [bench_receipt({512: 40}, f"rung-{index}") for index in range(count)]
    write_receipts(receipts, tmp_path / "new folder" / "reçu.json")
    assert read_receipts(tmp_path / "new folder" / "reçu.json") == receipts


def test_a_failed_write_leaves_the_earlier_receipt_whole(bench_receipt, tmp_path, monkeypatch):
    earlier, path = bench_receipt({512: 40}), tmp_path / "a.json"
    write_receipts([earlier], path)

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(CookbookError, match=r"a\.json: cannot be written: No space"):
        write_receipts([bench_receipt({512: 50})], path)
    assert read_receipts(path) == [earlier]
    assert list(tmp_path.iterdir()) == [path]


def test_any_name_is_filed_apart_and_inside_its_folder(bench_receipt, tmp_path):
    names = ["hopper", "<b>a|b</b> $(x)", "<b>a&b</b> $(x)", "../../up", "é", "x" * 400]
    receipts = [bench_receipt({512: 40}, name) for name in names]
    receipts.append(bench_receipt({512: 40}, "hopper", "candidate"))
    paths = file_receipts(receipts, tmp_path)
    assert paths[0] == tmp_path / "h100/attention/hopper.bench.json"
    assert {path.parent for path in paths} == {paths[0].parent}
    assert load_all(tmp_path) == dict(zip(paths, receipts, strict=True))


def test_a_quoted_message_loses_its_folders_and_nothing_else(bench_receipt, tmp_path):
    warnings = [f"{tmp_path}/my kernels/a.cu(3): error", "3 GB/s in <b>a|b</b>, and/or a/b/c"]
    write_receipts([bench_receipt({}, warnings=warnings)], tmp_path / "a.json")
    assert read_receipts(tmp_path / "a.json")[0].warnings == ("a.cu(3): error", warnings[1])


def test_a_newer_format_is_refused_before_its_fields_are_read(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"format_version": 3, "kind": "novel"}))
    with pytest.raises(CookbookError, match=r"a\.json: has format version 3.*newer"):
        read_receipts(tmp_path / "a.json")
