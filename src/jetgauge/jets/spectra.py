"""Matching the spectra of a sample's classes, so that no tagger separates them by pT alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jetgauge.evaluation.spectra import MIN_RELATIVE_SPREAD, match_classes
from jetgauge.jets.container import SPECTRUM_FACTOR, UNMATCHED_WEIGHT, Jets, JetTable
from jetgauge.jets.streaming import AnyJets, StoredJets, iterate_chunks
from jetgauge.settings import DEFAULT_SPECTRA


def compute_spectrum_variables(jets: AnyJets, names: Sequence[str]) -> dict[str, np.ndarray]:
    """The (J,) values of `pt` and `rapidity`, as `observables` defines them, or of jet columns."""
    if isinstance(jets, StoredJets):
        chunks = iterate_chunks(jets) if names else ()
        parts = [compute_spectrum_variables(chunk, names) for chunk in chunks]
        return {name: np.concatenate([part[name] for part in parts]) for name in names}
    return {name: _compute_variable(jets, name) for name in names}


def _compute_variable(jets: Jets, name: str) -> np.ndarray:
    if name not in ("pt", "rapidity") or not jets.has_particles:
        return jets.get_jet_column(name)

    def sum_by_jet(factor: np.ndarray | float) -> np.ndarray:
        return jets.sum_particles(jets.pt * factor)

    if name == "rapidity":
        return np.log(sum_by_jet(np.exp(jets.rapidity)) / sum_by_jet(np.exp(-jets.rapidity))) / 2
    scalar_sum = sum_by_jet(1)
    if len(jets) > 1 and np.ptp(scalar_sum) < MIN_RELATIVE_SPREAD * scalar_sum.max():
        # The vector sum of normalised momenta measures the jet's width, which must stay.
        return scalar_sum
    return np.hypot(sum_by_jet(np.cos(jets.phi)), sum_by_jet(np.sin(jets.phi)))


def get_spectrum_factor(jets: Jets) -> np.ndarray:
    """The (J,) factors by which matching has multiplied the event weights."""
    return jets.jet_columns.get(SPECTRUM_FACTOR, np.ones(len(jets)))


def restore_event_weights[T: JetTable](jets: T) -> T:
    """Undo the matching."""
    columns = {name: x for name, x in jets.jet_columns.items() if name != SPECTRUM_FACTOR}
    return replace(jets, weight=columns.pop(UNMATCHED_WEIGHT, jets.weight), jet_columns=columns)


class SpectrumMatcher:
    """Collects the variables `names` of a sample chunk by chunk, and then matches its classes."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._chunks: list[tuple[np.ndarray, ...]] = []

    def add_jets(self, jets: AnyJets) -> None:
        variables = compute_spectrum_variables(jets, self.names)
        self._chunks.append((jets.label, jets.weight, *variables.values()))

    def compute_columns(self, is_test: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The (J,) matched `weight` and its two factors, or nothing if the spectra agree.

        The jets of the (J,) mask `is_test` have no influence on the factors of the others.
        """
        label, weight, *values = map(np.concatenate, zip(*self._chunks, strict=True))

        def match_rows(rows: np.ndarray | slice) -> np.ndarray:
            variables = {name: x[rows] for name, x in zip(self.names, values, strict=True)}
            return match_classes(label[rows], variables, weight[rows])

        factor = match_rows(slice(None))
        if is_test is not None:
            factor[~is_test] = match_rows(~is_test)
        if (factor == 1).all():
            return {}
        return {"weight": weight * factor, UNMATCHED_WEIGHT: weight, SPECTRUM_FACTOR: factor}


def match_spectra[T: (Jets, StoredJets, AnyJets)](
    jets: T, names: Sequence[str] = DEFAULT_SPECTRA
) -> T:
    """Weight the background so that it has the signal's spectrum in the variables `names`."""
    names = [names] if isinstance(names, str) else names
    jets, matcher = restore_event_weights(jets), SpectrumMatcher(names)
    matcher.add_jets(jets)
    columns = matcher.compute_columns()
    return replace(jets, weight=columns.pop("weight", jets.weight)).add_jet_columns(**columns)
