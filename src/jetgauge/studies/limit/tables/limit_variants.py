"""The comparison of surrogate variants by held-out likelihood, AUC on real jets and null test."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jetgauge.evaluation.weights import compute_mean_and_error
from jetgauge.io.tables import write_csv
from jetgauge.results.likelihoods import Likelihoods
from jetgauge.studies.limit.tables.common import compute_scores_roc, read_likelihoods

KEY_COLUMNS = ["head", "classes"]


def write_tables(validation: list[str], test: list[str], nulls: list[str], table: str) -> None:
    """`validation` and `test` list each variant's likelihood file for that split of real jets."""
    null_aucs = build_null_auc_table(read_likelihoods(nulls))
    variants = build_variant_table(read_likelihoods(validation), read_likelihoods(test), null_aucs)
    write_csv(variants, table)


def build_variant_table(
    validation: Sequence[Likelihoods], test: Sequence[Likelihoods], null_aucs: pd.DataFrame
) -> pd.DataFrame:
    """Return each variant's held-out log-likelihood in nats per jet, and gain over the first."""
    rows = []
    for on_validation, on_test in zip(validation, test, strict=True):
        row: dict[str, Any] = dict(zip(KEY_COLUMNS, _get_key(on_validation), strict=True))
        for likelihoods, baseline in ((on_validation, validation[0]), (on_test, test[0])):
            split, weight = likelihoods.header["split"], likelihoods.weight
            log_likelihood = likelihoods.true_class_log_likelihood
            gain = log_likelihood - baseline.true_class_log_likelihood
            row[f"{split}_log_likelihood"] = compute_mean_and_error(log_likelihood, weight)[0]
            row[f"{split}_gain"], row[f"{split}_gain_err"] = compute_mean_and_error(gain, weight)
        roc = compute_scores_roc(on_test.compute_whole_jet_scores())
        rows.append(row | {"auc_on_real": roc.auc, "auc_on_real_err": roc.auc_error})
    return pd.DataFrame(rows).merge(null_aucs, how="left", on=KEY_COLUMNS)


def build_null_auc_table(nulls: Sequence[Likelihoods]) -> pd.DataFrame:
    """Return one row for each variant, with the null test's AUC on whole jets for each class."""
    rows: dict[tuple[str, str], dict[str, str | float]] = {}
    for null in nulls:
        head, classes = _get_key(null)
        roc = compute_scores_roc(null.compute_whole_jet_scores())
        column = f"null_auc_label{null.header['halves_of']}"
        row = rows.setdefault((head, classes), {"head": head, "classes": classes})
        row |= {column: roc.auc, f"{column}_err": roc.auc_error}
    return pd.DataFrame(list(rows.values()))


def _get_key(likelihoods: Likelihoods) -> tuple[str, str]:
    settings = likelihoods.header["settings"]
    is_continuous = settings.get("model") == "continuous"
    return "continuous" if is_continuous else settings["head"], settings["classes"]
