"""The jobs that write the score files of taggers that are not trained here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.io.columns import write_columns
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.numeric_csv import read_numeric_columns
from jetgauge.jets.container import Jets
from jetgauge.jets.splits import select_stored_split
from jetgauge.jets.store import iterate_store, read_jet_columns, read_jet_fields
from jetgauge.settings import Splits
from jetgauge.taggers.external.outputs import OutputSelection


@dataclass(frozen=True)
class ExternalTask:
    header: dict[str, Any]  # of the score file; its `split` may also be "all"
    splits: Splits

    def select_jets(self, store: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The store's (J,) mask, and the id, label and weight of those jets in storage order."""
        fields, split = read_jet_fields(store), self.header["split"]
        mask = np.ones(len(fields["id"]), bool)
        if split != "all":
            mask = select_stored_split(store, self.splits, split)
        return mask, {name: values[mask] for name, values in fields.items()}

    def write_scores(self, path: str, fields: Mapping[str, np.ndarray], mu: np.ndarray) -> None:
        """Sort the jets by id, as `read_split` does. The tagger has no width, which NaN records."""
        order = np.argsort(fields["id"], kind="stable")
        columns = {name: values[order] for name, values in fields.items()}
        columns |= {"mu": mu[order][None], "sigma_posterior": np.full((1, len(mu)), np.nan, "f4")}
        write_columns(path, "scores", columns, self.header | {"widths_converged": None})


def copy_score_columns(
    stores: list[str], scores: list[str], tasks: list[ExternalTask], column: str
) -> None:
    """The three lists have an entry for each score file. The scores need not be probabilities."""
    for store, path, task in zip(stores, scores, tasks, strict=True):
        mask, fields = task.select_jets(store)
        with add_error_context(f"samples.{task.header['test']}"):
            if not (columns := read_jet_columns(store, column)):
                raise JetgaugeError(
                    f"has no jet column {column!r}, the score_column of {task.header['tagger']}; "
                    f"name it in the column mapping, as in jets: {{{column}: COLUMN}}"
                )
            mu = columns[column][mask].astype(np.float64)
            if (is_invalid := ~np.isfinite(mu)).any():
                raise JetgaugeError(
                    f"the score_column {column!r} is not finite for {is_invalid.sum()} jets, such "
                    f"as jet {np.flatnonzero(mask)[is_invalid][0]} with {mu[is_invalid][0]}"
                )
        task.write_scores(path, fields, mu)


def import_scores(file: str, store: str, scores: str, task: ExternalTask) -> None:
    """Write to `scores` the rows of the CSV `file` for the jets of `task`. Each needs a row."""
    _, fields = task.select_jets(store)
    rows = pd.DataFrame(read_numeric_columns(file, ("id", "mu"), ("label",)))
    with add_error_context(file):
        mu = _match_scores_by_id(rows, pd.DataFrame(fields), task.header)
    task.write_scores(scores, fields, mu)


def score_with_onnx(
    onnx_file: str,
    preprocess_file: str,
    outputs: OutputSelection,
    store: str,
    scores: str,
    task: ExternalTask,
) -> None:
    from jetgauge.taggers.external.onnx_tagger import OnnxTagger  # A score column needs no runtime.

    tagger = OnnxTagger(onnx_file, preprocess_file, outputs)
    score_store(tagger.compute_scores, onnx_file, store, scores, task)


def score_store(
    compute_scores: Callable[[Jets], Mapping[str, np.ndarray]],
    network_file: str,
    store: str,
    scores: str,
    task: ExternalTask,
) -> None:
    mask, fields = task.select_jets(store)
    with add_error_context(f"{network_file} on samples.{task.header['test']}"):
        mu = np.concatenate([compute_scores(jets)["mu"] for jets in iterate_store(store, mask)])
    task.write_scores(scores, fields, mu)


def _match_scores_by_id(
    rows: pd.DataFrame, jets: pd.DataFrame, header: Mapping[str, Any]
) -> np.ndarray:
    """Validate `rows`, and return their (J,) `mu` in the order of `jets`."""
    sample, split = header["test"], header["split"]
    rows = rows[rows["id"].isin(jets["id"])].drop_duplicates().set_index("id")
    if rows.index.has_duplicates:
        duplicate_id = rows.index[rows.index.duplicated()][0]
        raise JetgaugeError(f"two different rows have the id {duplicate_id}")
    if len(missing_ids := jets["id"][~jets["id"].isin(rows.index)]):
        raise JetgaugeError(
            f"{len(missing_ids)} of the {len(jets)} jets of sample {sample} (split: {split}) are "
            f"missing, such as id {missing_ids.iloc[0]}; the target jet_ids lists the ids, and a "
            "spreadsheet program may have rounded them"
        )
    rows = rows.loc[jets["id"]]
    if len(invalid_mu := rows["mu"][~rows["mu"].between(0, 1)]):
        raise JetgaugeError(
            f"mu is {invalid_mu.iloc[0]:g} for id {invalid_mu.index[0]}, "
            "which is not a probability between 0 and 1"
        )
    if "label" in rows and (jets["label"] >= 0).all():
        is_mismatched = rows["label"].to_numpy() != jets["label"].to_numpy()
        if is_mismatched.any():
            raise JetgaugeError(
                f"{is_mismatched.sum()} labels differ from those of sample {sample}, in which "
                f"signal is 1; the first mismatch is at id {rows.index[is_mismatched][0]}"
            )
    return rows["mu"].to_numpy()
