"""What a file holds and how it would be read. The output is YAML: a mapping, and comments."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import check_seekable
from jetgauge.io.tabular.base import ArrayTable, Table
from jetgauge.jets.columns.grouping import flatten_lists
from jetgauge.jets.container import INTERNAL_COLUMNS, Jets
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import CARTESIAN_KEYS, MAX_USUAL_PT
from jetgauge.jets.observables import observables
from jetgauge.jets.readers import FORMAT_TITLES, detect_format, iterate_jets
from jetgauge.jets.tables import UnknownLayoutError, open_tables

MAX_LISTED_COLUMNS = 200
PLACEHOLDER = "FILL_IN"
# The ends of the column names that suggest each key.
PARTICLE_PATTERNS = {
    **{key: key for key in ("px", "py", "pz", "pt", "eta", "phi")},
    **{"energy": "e|energy", "mass": "m|mass", "pdg_id": "pdg_?id|pid|id"},
}
LABEL_PATTERN = r"labels?|truth|y|class|flavou?r|is_?signal|target"


def describe_file(source: Input) -> Iterator[str]:
    """Yield lines of YAML. For a file that cannot be read, the error follows its columns."""
    with add_error_context(source.path, OSError):
        check_seekable(source.path)
        file_format = detect_format(source.path)
    yield _format_comment(f"{source.path}: {FORMAT_TITLES[file_format]}")
    template: dict[str, Any] = {}
    if file_format == "table":
        with (
            add_error_context(source.path, OSError),
            Path(source.path).open("rb") as file,
            open_tables(file) as tables,
        ):
            yield from map(_format_comment, _describe_tables(tables))
            template = _suggest_mapping(tables)
    metadata: dict[str, Any] = {}
    try:
        with closing(iterate_jets(source, metadata)) as chunks:
            jets = next(chunks)
    except JetgaugeError as error:
        if not isinstance(error.__cause__, UnknownLayoutError):
            raise
        yield "# This is no known format. The mapping below is a guess from the names: check it,"
        yield f"# replace each {PLACEHOLDER}, save this output, and pass it as --column-mapping."
        yield _format_mapping(template)
        return
    yield from map(_format_comment, _describe_jets(jets))
    if "column_mapping" in metadata:
        yield f"# It is read as {metadata['format']}:"
        yield _format_mapping(metadata["column_mapping"])


def _format_comment(text: str) -> str:
    """A file's names may hold line breaks or terminal escapes."""
    return "# " + "".join(character if character.isprintable() else "?" for character in text)


def _format_mapping(mapping: dict[str, Any]) -> str:
    sections = {key: value for key, value in mapping.items() if key != "label_values"}
    text = yaml.safe_dump(sections, sort_keys=False)
    if "label_values" in mapping:
        classes = {"label_values": mapping["label_values"]}
        text += yaml.safe_dump(classes, sort_keys=False, default_flow_style=None, width=100)
    return text.rstrip()


def _describe_tables(tables: dict[str, Table]) -> Iterator[str]:
    for path, table in tables.items():
        if any(
            path.startswith(f"{x}/") or (path and not x) for x in tables if x != path
        ) and isinstance(table, ArrayTable):
            continue  # Its parent group lists these datasets.
        yield f"{path or '/'}: {table.row_count:,} rows, {len(table.types):,} columns"
        # One line stands for all the columns that differ only in a number.
        groups: dict[tuple[str, str], list[str]] = {}
        for name, type_name in table.types.items():
            groups.setdefault((re.sub(r"(^|_)\d+$", "", name), type_name), []).append(name)
        for (_, type_name), names in islice(groups.items(), MAX_LISTED_COLUMNS):
            title = f"{names[0]} ... {names[-1]}" if len(names) > 3 else ", ".join(names)
            yield f"  {title}: {type_name}"
        if len(groups) > MAX_LISTED_COLUMNS:
            yield f"  and {len(groups) - MAX_LISTED_COLUMNS:,} more"


def _describe_jets(jets: Jets) -> Iterator[str]:
    pt = observables(jets[:1000])["pt"]
    yield f"The first {len(jets):,} jets:"
    yield f"  pT: median {pt.median():.5g} GeV"
    ids = "with" if jets.has_particle_ids else "without"
    yield (
        f"  particles: {jets.counts.mean():.1f} on average, {ids} ids"
        if jets.has_particles
        else "  particles: none"
    )
    names = list(jets.classes) or ["background", "signal"]
    counts = np.bincount(jets.class_index[jets.label >= 0], minlength=len(names))
    labels = list(jets.classes.values()) or [0, 1]
    classes = [
        f"{n:,} {name} (label {x})" for name, n, x in zip(names, counts, labels, strict=True)
    ]
    yield f"  labels: {', '.join(classes) if jets.has_labels else 'none, as in data'}"
    yield f"  weights: {'all 1' if (jets.weight == 1).all() else f'sum {jets.weight.sum():.5g}'}"
    has_events = "event_number" in jets.jet_columns or (jets.split_id != jets.id).any()
    yield f"  split: by {'event' if has_events else 'jet'}"
    yield f"  particle columns: {', '.join(jets.particle_columns) or 'none'}"
    names = [name for name in jets.jet_columns if name not in INTERNAL_COLUMNS]
    yield f"  jet columns: {', '.join(names) or 'none'}"


def _guess_unit(table: Table, name: str | None) -> str:
    if name is None:
        return "GeV"
    values = table.read_first_rows(name, 100)
    while values.ndim > 1:
        values = flatten_lists(values).values
    return "MeV" if (abs(values) > MAX_USUAL_PT).sum() > 0.01 * len(values) else "GeV"


def _suggest_mapping(tables: dict[str, Table]) -> dict[str, Any]:
    if not tables:
        raise JetgaugeError("holds no trees, frames or arrays")
    path, table = max(tables.items(), key=lambda item: len(item[1].types))

    def find_names(pattern: str, is_list: bool) -> Iterator[str]:
        names = (x for x in table.types if re.search(rf"(^|[\W_])({pattern})$", x, re.IGNORECASE))
        return (name for name in names if bool(table.get_shape(name)) == is_list)

    # The particle columns share the prefix that has the most of these endings.
    candidates: dict[str, dict[str, str]] = {}
    for key, pattern in PARTICLE_PATTERNS.items():
        for name in find_names(pattern, True):
            prefix = re.sub(rf"({pattern})$", "", name, flags=re.IGNORECASE)
            candidates.setdefault(prefix, {}).setdefault(key, name)
    found: dict[str, str] = max(candidates.values(), key=len, default={})
    keys = list(CARTESIAN_KEYS) if "px" in found else ["pt", "eta", "phi"]
    keys += [key for key in ("mass", "energy") if key in found and "px" not in found][:1]
    particles = {
        key: found.get(key, PLACEHOLDER) for key in keys + ["pdg_id"] * ("pdg_id" in found)
    }
    return {
        **({"object_path": path} if path else {}),
        "momentum_unit": _guess_unit(table, found.get("pt") or found.get("px")),
        "particles": particles,
        "jets": {"label": next(find_names(LABEL_PATTERN, False), PLACEHOLDER)},
    }
