"""Reading YAML files that users type."""

from pathlib import Path
from typing import Any

import yaml

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike, check_seekable

MAX_VALUES, MAX_DEPTH = 1_000_000, 50  # with every alias expanded


def read_yaml(path: PathLike) -> Any:
    """Return the plain values of a file. A repeated key is an error."""
    check_seekable(path)
    with (
        add_error_context(path, OSError, yaml.YAMLError, RecursionError),
        Path(path).open("rb") as file,
    ):
        if root := yaml.compose(file):
            _check_node(root, {}, 1)
        file.seek(0)
        return yaml.safe_load(file)


def _check_node(node: yaml.Node, sizes: dict[int, int], depth: int) -> int:
    """Return the number of values in `node`. `sizes` holds those of the nodes already checked."""
    if depth > MAX_DEPTH:
        raise JetgaugeError(
            f"line {node.start_mark.line + 1} is nested more than {MAX_DEPTH} levels deep, "
            "or contains an alias of itself"
        )
    if id(node) not in sizes:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _reject_duplicate_keys(node)
            children = [child for pair in node.value for child in pair]
        sizes[id(node)] = 1 + sum(_check_node(child, sizes, depth + 1) for child in children)
    if sizes[id(node)] > MAX_VALUES:
        raise JetgaugeError(
            f"line {node.start_mark.line + 1} has more than {MAX_VALUES:,} values "
            "when its aliases are expanded"
        )
    return sizes[id(node)]


def _reject_duplicate_keys(node: yaml.MappingNode) -> None:
    """PyYAML keeps the last of two equal keys, which would silently drop a sample or a column."""
    keys = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in keys:
                raise JetgaugeError(f"line {key.start_mark.line + 1} repeats the key {key.value}")
            keys.add(key.value)
