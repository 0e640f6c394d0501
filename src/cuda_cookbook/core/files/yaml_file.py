"""YAML with limits on size, nesting and aliases, and with no duplicate keys."""

from pathlib import Path
from typing import Any

import yaml

from cuda_cookbook.core.files.text import DocumentError, read_text

MAX_BYTES = 64 << 10
MAX_DEPTH = 16
MAX_NODES = 5000  # with every alias expanded


class _Loader(yaml.SafeLoader):
    """Leaves numbers as text for the schema: YAML 1.1 reads 010 as 8 and 2e-3 as a string."""


def _as_text(loader: yaml.SafeLoader, node: Any) -> object:
    return loader.construct_scalar(node)


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _as_text)


def read_yaml(path: Path) -> Any:
    # YAML takes neither an editor's tab nor a web page's no-break space for a space.
    text = read_text(path, MAX_BYTES).replace("\t", " " * 4).replace("\xa0", " ")
    try:
        _check_limits(path, text)
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_keys(path, root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise DocumentError(path, f"is truncated or not valid YAML{place}: {problem}") from None
    except (yaml.YAMLError, KeyError) as error:  # KeyError: `!!bool maybe`
        raise DocumentError(path, f"is not valid YAML: {str(error).splitlines()[0]}") from None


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


def _check_keys(path: Path, root: yaml.Node) -> None:
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                line = key.start_mark.line + 1
                if not isinstance(key, yaml.ScalarNode):
                    raise DocumentError(path, f"the key at line {line} is not a name")
                if key.value in seen:
                    raise DocumentError(path, f"has the duplicate key {key.value!r} at line {line}")
                seen.add(key.value)
                pending.append(value)
