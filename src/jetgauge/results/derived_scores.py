"""Scores that need no further model: interpolation endpoints, combined samples, multiplicity."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.config.interpolation_paths import COMBINED, InterpolationPath
from jetgauge.evaluation.weights import balance_classes
from jetgauge.results.observables import find_signal_direction, get_metric_arrays
from jetgauge.results.scores import Scores, filter_scores

MULTIPLICITY = "(multiplicity)"  # not a valid tagger name, so it cannot collide with one


def add_mixed_endpoints(scores: Sequence[Scores], pairs: Sequence[str]) -> list[Scores]:
    """Return `scores` plus the single-sample models as `mixed` at r = 0 and 1 of each pair."""
    endpoints = [
        replace(single, method="mixed", train=pair, r=float(r))
        for pair in pairs
        for r, sample in enumerate(InterpolationPath.parse(pair).samples)
        for single in filter_scores(scores, method="single", train=sample)
    ]
    mixed = [*filter_scores(scores, method="mixed"), *endpoints]
    mixed.sort(key=lambda s: (s.tagger, s.train, s.r))
    others = [s for s in scores if s.method not in ("single", "mixed")]
    return [*filter_scores(scores, method="single"), *mixed, *others]


def group_by_model(scores: Sequence[Scores]) -> list[list[Scores]]:
    """Group the scores whose keys differ only in the test sample."""
    groups = defaultdict(list)
    for s in scores:
        groups[repr({**s.key, "test": None})].append(s)
    return list(groups.values())


def add_combined_sample(scores: Sequence[Scores]) -> list[Scores]:
    """Return `scores` plus each interpolated model's on all test samples, equally weighted."""
    combined = []
    for group in group_by_model([s for s in scores if s.method != "single"]):
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(s, name) for s in group])
            for name in ("id", "label", "mu", "sigma_posterior")
        }
        arrays["out_of_range_jets"] = sum(s.out_of_range_jets for s in group)
        weight = np.concatenate([s.weight / s.weight.sum() for s in group])
        combined.append(replace(group[0], test=COMBINED, weight=weight, **arrays))
    return [*scores, *combined]


def compute_multiplicity_scores(samples: Mapping[str, pd.DataFrame], train: str) -> list[Scores]:
    """Return the signed multiplicity of each sample's test jets, with the sign from `train`.

    These scores are valid for ranking only: `mu` is not a probability.
    """
    direction, scores = find_signal_direction(samples[train], "n_pf"), []
    for test, jets in samples.items():
        jets = jets[jets["split"] == "test"]
        label, multiplicity, weight = get_metric_arrays(jets, "n_pf")
        key = (MULTIPLICITY, "single", train, test, np.nan, 0, "test", None)
        weight = balance_classes(label, weight)
        mu, sigma = direction * multiplicity, 0 * multiplicity
        scores.append(Scores(*key, jets.index.to_numpy(), label, weight, mu, sigma))
    return scores
