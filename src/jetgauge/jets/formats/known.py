"""The formats that are recognised from their columns."""

from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout
from jetgauge.jets.formats import (
    arrays,
    aspen,
    atlas_top,
    delphes,
    jetclass,
    jetnet,
    lhc_olympics,
    nanoaod,
    salt,
    top_tagging,
)
from jetgauge.jets.inputs import Input

FORMATS = (jetclass, top_tagging, atlas_top, aspen, jetnet, lhc_olympics, nanoaod, delphes, salt)


def recognize_format(table: Table, source: Input) -> Layout | None:
    """Return the layout of the first format that fits. Plain arrays have the most general names."""
    layouts = (module.create_layout(table, source) for module in (*FORMATS, arrays))
    return next(filter(None, layouts), None)
