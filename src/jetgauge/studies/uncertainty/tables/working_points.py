"""Working points: a threshold fixed on one sample, and its efficiencies on every sample."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.roc import compute_roc
from jetgauge.evaluation.weights import compute_effective_size, compute_fraction_and_error
from jetgauge.io.tables import write_csv
from jetgauge.jets.pairing import match_rows
from jetgauge.results.observables import read_observables
from jetgauge.results.regions import compute_bin_edges
from jetgauge.results.scores import Scores, filter_scores, read_scores
from jetgauge.settings import WorkingPoints

CLASS_LABELS = {"signal": 1, "background": 0}
type Region = tuple[str, float, float]  # variable, low edge, high edge


def write_tables(
    scores: list[str], observables: list[str], table: str, settings: WorkingPoints
) -> None:
    samples = read_observables(observables)
    write_csv(build_working_point_table(read_scores(scores), samples, settings), table)


def build_working_point_table(
    scores: Sequence[Scores], samples: Mapping[str, pd.DataFrame], settings: WorkingPoints
) -> pd.DataFrame:
    """Find thresholds on each model's validation `scores`, and apply them to its test `scores`.

    A number of bins has its edges from the first of `samples`.
    """
    regions = list(_iterate_regions(next(iter(samples.values())), settings))
    rows = []
    for validation in filter_scores(scores, split="validation"):
        model_key = {name: getattr(validation, name) for name in ("tagger", "train", "seed")}
        test_scores = {s.test: s for s in filter_scores(scores, split="test", **model_key)}
        kinematics = {name: _get_kinematics(samples[name], s) for name, s in test_scores.items()}
        roc = compute_roc(validation.label, validation.mu, validation.weight)
        fixed_on = validation.test
        if validation.replicas is not None:
            model_key |= {"seed": None, "members": len(validation.replicas)}
        model_key.setdefault("members", None)
        for target in settings.efficiencies:
            threshold = roc.find_threshold(target)
            point = model_key | {"fixed_on": fixed_on, "target": target, "threshold": threshold}
            for variable, low, high in regions:
                by_sample = {}
                for name, sample_scores in test_scores.items():
                    values = kinematics[name][variable]
                    region_mask = (values >= low) & (values < high)
                    by_sample[name] = _measure_region(sample_scores, threshold, region_mask)
                for name, efficiencies in by_sample.items():
                    shifts = _compute_shifts(efficiencies, by_sample[fixed_on], name == fixed_on)
                    region_key = {"test": name, "variable": variable, "low": low, "high": high}
                    rows.append(point | region_key | efficiencies | shifts)
    return pd.DataFrame(rows).astype({"seed": "Int64", "members": "Int64"})


def _iterate_regions(jets: pd.DataFrame, settings: WorkingPoints) -> Iterator[Region]:
    """Yield the inclusive region, then each bin. Jets without particles have no rapidity."""
    yield "all", 0, np.inf
    for variable, values, bins in (
        ("pt", jets["pt"], settings.pt_bins),
        ("abs_rapidity", jets["rapidity"].abs(), settings.rapidity_bins),
    ):
        if values.notna().all():
            yield from ((variable, *edges) for edges in pairwise(compute_bin_edges(values, bins)))


def _get_kinematics(jets: pd.DataFrame, scores: Scores) -> dict[str, np.ndarray]:
    """Return the (J,) values of each region variable, in the order of `scores.id`."""
    keys = pd.DataFrame({"id": scores.id, "label": scores.label})
    scored_jets = jets.take(match_rows(keys, jets.reset_index(), "id"))
    pt, rapidity = scored_jets["pt"].to_numpy(), scored_jets["rapidity"].to_numpy()
    return {"all": pt, "pt": pt, "abs_rapidity": np.abs(rapidity)}


def compute_efficiencies(
    label: np.ndarray, passes: np.ndarray, weight: np.ndarray
) -> dict[str, Any]:
    """Each class's jet counts, and its efficiency for the (J,) mask `passes`."""
    row: dict[str, Any] = {}
    for class_name, value in CLASS_LABELS.items():
        mask = label == value
        efficiency, error = compute_fraction_and_error(passes[mask], weight[mask])
        size = compute_effective_size(weight[mask]) if weight[mask].any() else 0
        row |= {f"{class_name}_jets": mask.sum(), f"effective_{class_name}_jets": size}
        row |= {f"{class_name}_eff": efficiency, f"{class_name}_eff_err": error}
    return row


def _measure_region(scores: Scores, threshold: float, region_mask: np.ndarray) -> dict[str, Any]:
    label, weight = scores.label[region_mask], scores.weight[region_mask]
    row = compute_efficiencies(label, scores.mu[region_mask] >= threshold, weight)
    for class_name, value in CLASS_LABELS.items():
        spread, class_weight = np.nan, weight * (label == value)
        if scores.replicas is not None and class_weight.sum() > 0:
            passes = scores.replicas[:, region_mask] >= threshold
            spread = np.average(passes, axis=1, weights=class_weight).std(ddof=1)
        row[f"{class_name}_eff_training_err"] = spread
    return row


def _compute_shifts(
    efficiencies: dict[str, Any], reference: dict[str, Any], is_reference: bool
) -> dict[str, float]:
    """Return each class's efficiency minus that on the sample that fixed the threshold."""
    row = {}
    for class_name in CLASS_LABELS:
        column = f"{class_name}_eff"
        error = np.hypot(efficiencies[f"{column}_err"], reference[f"{column}_err"])
        row[f"{class_name}_shift"] = efficiencies[column] - reference[column]
        row[f"{class_name}_shift_err"] = 0 if is_reference else error
    return row
