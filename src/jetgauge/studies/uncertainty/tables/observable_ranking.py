"""The observables in which each sample differs from the nominal one, and that a tagger uses."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from jetgauge.evaluation.differences import ClassJets, compare_samples
from jetgauge.evaluation.roc import compute_roc
from jetgauge.io.errors import JetgaugeError
from jetgauge.io.tables import write_csv
from jetgauge.results.observables import read_observables
from jetgauge.results.scores import Scores, filter_scores, list_distinct, read_scores

CLASS_NAMES = {1: "signal", 0: "background"}
MAX_UNSCORED_JETS = 200_000  # of a class; further ones would not change a rank


def write_tables(
    scores: list[str],
    observables: list[str],
    table: str,
    names: list[str],
    nominal_sample: str,
    efficiency: float,
) -> None:
    """`scores` has each tagger's validation jets of `nominal_sample`, and its test jets."""
    samples = read_observables(observables)
    write_csv(
        rank_observables(read_scores(scores), samples, names, nominal_sample, efficiency), table
    )


def _select_class(jets: pd.DataFrame, scores: Scores, names: list[str], label: int) -> ClassJets:
    jets = jets[jets["label"] == label]
    score = pd.Series(scores.mu, scores.id).groupby(level=0).first().reindex(jets.index).to_numpy()
    # Ids are hashes, so the lowest are a random sample that pairs with another sample's.
    ids = jets.index.to_numpy()
    mask = ~np.isnan(score) | (ids <= np.sort(ids)[:MAX_UNSCORED_JETS][-1])
    values = jets[names].to_numpy(float)[mask].T
    return ClassJets(ids[mask], jets["weight"].to_numpy()[mask], score[mask], values)


def rank_observables(
    scores: Sequence[Scores],
    samples: Mapping[str, pd.DataFrame],
    names: Sequence[str],
    nominal_sample: str,
    efficiency: float,
) -> pd.DataFrame:
    """A row for each tagger, other sample, class and observable, by descending separation."""
    # Jets without particles have only their columns.
    names = [name for name in names if all(x[name].notna().any() for x in samples.values())]
    if not names:
        raise JetgaugeError("observables: the samples have no particles, so list jet columns")
    for (sample, jets), name in product(samples.items(), names):
        if missing_count := jets[name].isna().sum():
            raise JetgaugeError(
                f"observables: {name} is NaN for {missing_count} of {len(jets)} jets of {sample}"
            )
    tables = []
    for tagger in list_distinct(scores, "tagger"):
        (validation,) = filter_scores(scores, tagger=tagger, split="validation")
        roc = compute_roc(validation.label, validation.mu, validation.weight)
        tests = {s.test: s for s in filter_scores(scores, tagger=tagger, split="test")}
        for sample, label in product([x for x in tests if x != nominal_sample], CLASS_NAMES):
            pair = (
                _select_class(samples[x], tests[x], names, label) for x in (nominal_sample, sample)
            )
            nominal, other = pair
            columns = compare_samples(nominal, other, roc.find_threshold(efficiency))
            keys = {"tagger": tagger, "nominal_sample": nominal_sample, "sample": sample}
            keys |= {"class": CLASS_NAMES[label]}
            rows = pd.DataFrame(
                {**keys, "target_signal_efficiency": efficiency, "observable": names, **columns}
            )
            for name, values in (
                ("separation", rows["separation"]),
                ("score_correlation", rows["score_correlation"].abs()),
                ("removed_fraction", -(1 - rows["removed_fraction"]).abs()),
            ):
                rows[f"{name}_rank"] = values.rank(ascending=False, method="min").astype("Int64")
            tables.append(rows.sort_values("separation_rank", kind="stable"))
    return pd.concat(tables, ignore_index=True)
