"""cuts.csv: a row for each knot of each cut, from which the cut can be applied."""

import numpy as np
import pandas as pd

from jetgauge.evaluation.cuts import Cut
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike
from jetgauge.io.tables import read_table

KEY_COLUMNS = ["tagger", "cut", "target_signal_efficiency"]


def tabulate_cut(cut: Cut) -> pd.DataFrame:
    pt, mass_over_pt = (x.ravel() for x in np.meshgrid(cut.pt, cut.mass_over_pt, indexing="ij"))
    columns = {"pt": pt, "mass_over_pt": mass_over_pt, "threshold": cut.thresholds.ravel()}
    return pd.DataFrame(columns)


def read_cut(path: PathLike, tagger: str, cut: str, target_signal_efficiency: float) -> Cut:
    """Read one cut of a study's tables/cuts.csv. `cut` is fixed, flat or decorrelated."""
    with add_error_context(path, OSError, ValueError):
        table = read_table(path)
        if not {*KEY_COLUMNS, "pt", "mass_over_pt", "threshold"} <= set(table):
            raise JetgaugeError("is not the table cuts.csv of a study")
        for column, value in zip(KEY_COLUMNS, (tagger, cut, target_signal_efficiency), strict=True):
            if value not in (choices := table[column].unique().tolist()):
                raise JetgaugeError(f"{column} must be one of {choices}, not {value!r}")
            table = table[table[column] == value]
        knots = table[["pt", "mass_over_pt", "threshold"]].astype(float)
        grid = knots.pivot(index="pt", columns="mass_over_pt", values="threshold")
        if grid.isna().any(axis=None):
            raise JetgaugeError(f"the cut {cut} of {tagger} lacks some rows of its grid")
    return Cut(grid.index.to_numpy(), grid.columns.to_numpy(), grid.to_numpy())
