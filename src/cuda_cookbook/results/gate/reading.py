"""Tells receipts from the plain forms."""

from pathlib import Path

from cuda_cookbook.core.files.json_file import read_json
from cuda_cookbook.core.files.text import DocumentError
from cuda_cookbook.core.params import Params
from cuda_cookbook.results.gate.plain import side_of_plain
from cuda_cookbook.results.gate.side import Side, side_of_receipts
from cuda_cookbook.results.receipts.bench import BenchReceipt
from cuda_cookbook.results.receipts.store import from_document


def read_side(path: Path, params: Params) -> Side:
    document = read_json(path)
    keys = set(document) if isinstance(document, dict) else set()
    if "format_version" in keys:
        receipts = [r for r in from_document(document, path) if isinstance(r, BenchReceipt)]
        if not receipts:
            raise DocumentError(path, "holds no bench receipt; `cookbook bench --out` writes one")
        return side_of_receipts(receipts, path, params)
    if keys & {"results", "config"}:
        return side_of_plain(document, path, params)
    raise DocumentError(path, 'is not a receipt, and has neither "results" nor "config"')
