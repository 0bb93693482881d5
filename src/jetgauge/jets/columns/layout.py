"""How one table is read: its mapping, completed from the reading options and the column names."""

import re
from dataclasses import dataclass, field, replace

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.tabular.base import Table
from jetgauge.io.weight_columns import WEIGHT_PATTERNS, find_weight_column, simplify_name
from jetgauge.jets.columns.labels import ClassValues, Sides
from jetgauge.jets.columns.specs import find_column, list_flag_columns
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import ColumnMapping

EVENT_NUMBER_PATTERN = r"(eventinfo)?(mc)?(event|evt)(number|num|no|nr|id|idx|index)?"


@dataclass(frozen=True)
class Layout:
    format_name: str
    mapping: ColumnMapping
    default_sides: Sides | None = None  # None: the labels are 0 and 1, or must be selected
    prefixes: tuple[str, str] = ("", "")  # of the format's particle columns and jet columns
    class_aliases: dict[str, str] = field(default_factory=dict)
    jet_collection: str | None = None
    reports_unused: bool = False  # The format has no further columns, so any may matter.

    def get_class_values(self, table: Table) -> ClassValues:
        """Return the label column's values for each named class."""
        spec = self.mapping.jets.get("label", 0)
        column = find_column(table, spec) if isinstance(spec, str) else None
        names = table.get_value_names(column) if column else list_flag_columns(table, spec)
        values = self.mapping.label_values or {name: [i] for i, name in enumerate(names)}
        return values | {
            x: values[name] for x, name in self.class_aliases.items() if name in values
        }


def select_existing(table: Table, prefix: str = "", **names: str) -> dict:
    """Return the mapping entries `names`, with `prefix`, whose columns `table` has."""
    return {key: x for key, name in names.items() if (x := find_column(table, prefix + name))}


def select_collection(names: list[str], source: Input) -> str:
    """Return the one of `names` that `source` asks for."""
    expected = source.jet_collection
    matches = [name for name in names if expected is None or name.lower() == expected.lower()]
    if len(matches) != 1:
        raise JetgaugeError(
            f"has {f'no collection {expected}, but ' if expected else ''}the collections "
            f"{', '.join(names)}; choose one with --jet-collection or jet_collection"
        )
    return matches[0]


def complete_layout(layout: Layout, table: Table, source: Input) -> Layout:
    """Add the weight, the event number and the extra columns that the mapping does not name."""
    particles, jets = dict(layout.mapping.particles), dict(layout.mapping.jets)
    if source.weight:
        jets["weight"] = source.weight
    elif "weight" not in jets and (weight := _find_weight(table)):
        jets["weight"] = weight
    for name in () if "event_number" in jets else table.types:
        if re.fullmatch(EVENT_NUMBER_PATTERN, _get_leaf_name(name)) and not table.get_shape(name):
            jets.setdefault("event_number", name)
    extra_names = (source.particle_columns, source.jet_columns)
    for columns, prefix, names in zip((particles, jets), layout.prefixes, extra_names, strict=True):
        for name in names:
            if name not in columns and (column := find_column(table, prefix + name, name)):
                columns[name] = column
    return replace(layout, mapping=replace(layout.mapping, particles=particles, jets=jets))


def _get_leaf_name(name: str) -> str:
    return simplify_name(re.split(r"[/.]", name)[-1])


def _find_weight(table: Table) -> str | None:
    """A column with several values in a row is a particle's weight, unless its name denies that."""
    names = [x for x in table.types if re.search("weight|wgt|^w$", _get_leaf_name(x))]
    # ROOT stores the length of the list NAME as nNAME.
    names = [name for name in names if not (name[0] == "n" and name[1:] in table.types)]
    scalars = [name for name in names if table.get_shape(name) in ((), (1,))]
    if weight := find_weight_column(scalars):
        return weight + "[0]" * bool(table.get_shape(weight))
    for name in (*names, *table.scalar_names):
        key = simplify_name(name).removeprefix("eventinfo")
        if any(re.fullmatch(pattern, key) for pattern in WEIGHT_PATTERNS):
            raise JetgaugeError(
                f"cannot tell whether {name!r} is the event weight, since it is not one value for "
                f"each row. Select a column, as in --weight '{name}[0]', or give jets.weight in a "
                "column mapping, where a number is the weight of every jet"
            )
    return None
