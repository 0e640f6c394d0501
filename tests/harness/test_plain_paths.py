import os
import tempfile

import pytest

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.plain_paths import plain_name_for, scratch_folder

MISREAD = ["a%h", "a%20b", "what?", "it's", 'a"b', "a\\b", "a\nb", os.fsdecode(b"caf\xe9")]


@pytest.mark.parametrize("name", MISREAD, ids=ascii)
def test_no_tool_is_given_a_folder_whose_name_it_would_misread(tmp_path, monkeypatch, name):
    (odd := tmp_path / name).mkdir()
    monkeypatch.setenv("COOKBOOK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(odd))
    with scratch_folder() as scratch:
        assert scratch.is_dir() and name not in str(scratch)
    link = plain_name_for(odd / "logs")
    assert link == plain_name_for(odd / "logs") and name not in str(link)
    assert link.samefile(odd / "logs")
    monkeypatch.setenv("COOKBOOK_CACHE", str(odd))
    with pytest.raises(CookbookError, match="COOKBOOK_CACHE"):
        plain_name_for(odd / "logs")


def test_an_ordinary_folder_is_used_as_it_is(tmp_path, monkeypatch):
    (folder := tmp_path / "mes idées").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with scratch_folder() as scratch:
        assert scratch.parent == plain_name_for(folder) == folder
