"""YAML with limits on size, nesting and aliases, and with no duplicate keys."""

import re
from pathlib import Path
from typing import Any

import yaml

from cuda_cookbook.core.files.text import DocumentError, read_text

MAX_BYTES = 64 << 10
MAX_DEPTH = 16
MAX_NODES = 5000  # with every alias expanded


class _DuplicateKey(Exception):
    pass


class _Loader(yaml.SafeLoader):
    """Leaves numbers as text for the schema: YAML 1.1 reads 010 as 8 and 2e-3 as a string."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise _DuplicateKey(f"{key.value!r:.80} at line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return node


def _as_text(loader: yaml.SafeLoader, node: Any) -> object:
    return loader.construct_scalar(node)


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _as_text)


def read_yaml(path: Path) -> Any:
    # YAML takes neither an editor's tab nor a web page's no-break space for a space.
    typed = read_text(path, MAX_BYTES)
    text = typed.replace("\t", " " * 4).replace("\xa0", " ")
    try:
        _check_limits(path, text)
        return yaml.load(text, _Loader)
    except _DuplicateKey as error:
        raise DocumentError(path, f"has the duplicate key {error}") from None
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        cause = f"is truncated or not valid YAML{place}: {problem}{_tabs_hint(typed)}"
        raise DocumentError(path, cause) from None
    except (yaml.YAMLError, KeyError) as error:  # KeyError: `!!bool maybe`
        raise DocumentError(path, f"is not valid YAML: {str(error).splitlines()[0]}") from None


def _tabs_hint(text: str) -> str:
    """Tabs alone read well; beside spaces, nothing says how wide one is."""
    tab = re.search(r"^ *\t[ \t]*[^\s#]", text, re.MULTILINE)
    if tab is None:
        return ""
    line = text.count("\n", 0, tab.start()) + 1
    return f"; line {line} is indented with a tab, so replace the tabs with spaces"


def _check_limits(path: Path, text: str) -> None:
    """Counts on the stream of events, before anything is built or expanded."""
    nodes = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, nodes))
            anchor_sizes[event.anchor] = MAX_NODES  # an alias inside its own anchor never ends
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before = open_collections.pop()
            anchor_sizes[anchor] = nodes - nodes_before
        elif isinstance(event, yaml.AliasEvent):
            nodes += anchor_sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            nodes += 1
        if len(open_collections) > MAX_DEPTH:
            raise DocumentError(path, f"is nested deeper than the limit of {MAX_DEPTH} levels")
        if nodes > MAX_NODES:
            raise DocumentError(
                path, f"holds more than the limit of {MAX_NODES:,} values, with aliases expanded"
            )
