"""Files of a joint ensemble's outputs: one for its reference jets, and one for each sample."""

from collections.abc import Mapping
from dataclasses import fields

import numpy as np
import pandas as pd

from jetgauge.evaluation.joint import JointOutputs
from jetgauge.io.columns import read_columns, write_columns
from jetgauge.io.files import PathLike

FORMAT = "joint outputs"


def write_outputs(path: PathLike, outputs: JointOutputs, columns: Mapping[str, np.ndarray]) -> None:
    """`columns` has further (J,) values of the jets."""
    write_columns(path, FORMAT, {**vars(outputs), **columns}, {})


def read_outputs(path: PathLike) -> tuple[JointOutputs, pd.DataFrame]:
    """The outputs, and a table of the further columns."""
    columns, _ = read_columns(path, FORMAT)
    outputs = JointOutputs(
        **{field.name: columns.pop(field.name) for field in fields(JointOutputs)}
    )
    return outputs, pd.DataFrame(columns)


def look_up_scores(path: PathLike, ids: np.ndarray) -> np.ndarray:
    """The (J,) scores of the jets with these `ids` in a score file, or NaN where it has none."""
    columns, _ = read_columns(path, "scores")
    scores = pd.Series(columns["mu"][0], columns["id"], float)
    return scores[~scores.index.duplicated()].reindex(ids).to_numpy()
