"""The optimum computed from the log-likelihoods that the limit paper published."""

import numpy as np
import pandas as pd

from jetgauge.evaluation.summary import compute_discrimination
from jetgauge.io.errors import JetgaugeError
from jetgauge.io.tables import write_csv
from jetgauge.jets.formats.limit_paper import read_log_likelihoods

SCOPE = (
    "No null or closure test: this holds for the published synthetic jets only. They were drawn "
    "with a truncation that their likelihoods may lack, and the order within a pT bin counts."
)


def write_tables(
    signal_under_signal: list[str],
    signal_under_background: list[str],
    background_under_signal: list[str],
    background_under_background: list[str],
    table: str,
) -> None:
    """`A_under_B` lists the likelihood files of class A's jets under class B's model."""
    signal = _read_log_ratios(signal_under_signal, signal_under_background)
    background = _read_log_ratios(background_under_signal, background_under_background)
    label = np.repeat([1, 0], [len(signal), len(background)])
    log_ratios = np.concatenate([signal, background])
    metrics = compute_discrimination(label, log_ratios, np.ones(len(label)))
    write_csv(pd.DataFrame([metrics | {"jets": len(label), "scope": SCOPE}]), table)


def _read_log_ratios(under_signal: list[str], under_background: list[str]) -> np.ndarray:
    """Return the (J,) log-likelihood ratios of signal to background for one class's jets."""
    (signal, signal_counts), (background, background_counts) = (
        np.hstack([read_log_likelihoods(path) for path in paths])
        for paths in (under_signal, under_background)
    )
    files = f"{under_signal[0]} and {under_background[0]}"
    if not np.array_equal(signal_counts, background_counts):
        raise JetgaugeError(
            f"{files}: not of the same jets, since n_const differs between their "
            f"{len(signal)} and {len(background)} jets"
        )
    if (is_undefined := np.isinf(signal) & np.isinf(background)).any():
        raise JetgaugeError(
            f"{files}: the jet at index {is_undefined.argmax()} has likelihood 0 under both models"
        )
    return np.nan_to_num(signal - background)
