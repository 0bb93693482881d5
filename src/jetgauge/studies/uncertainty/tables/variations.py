"""The samples of a budget, weighted and paired so that they can be compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jetgauge.evaluation.spectra import match_to_target
from jetgauge.evaluation.working_points import BLOCK_COUNT
from jetgauge.io.errors import add_error_context
from jetgauge.jets.hashing import hash_to_uniform
from jetgauge.jets.pairing import find_partners
from jetgauge.results.scored_jets import read_jet_table

MIN_COMPLETE_COVERAGE = 0.99  # A comparison ignores a smaller gap in a sample's spectrum.


@dataclass(frozen=True, eq=False)
class BudgetSample:
    name: str
    origin: str  # the sample whose jets it varies, or its own name
    jets: pd.DataFrame  # from `read_jet_table`, with the budget's `weight`, `factor` and `block`
    # By label: (T,) the fraction of each nominal signal jet that the matched class represents.
    # A class with the whole spectrum has no entry.
    coverage: Mapping[int, np.ndarray]


class BudgetSamples:
    """Reads the samples from `stores`. Only the `references`, nominal first, stay in memory.

    A sample with the jets of a reference keeps their spectrum factors, so that matching does not
    absorb the variation. Any other is matched to the nominal signal's spectrum in `variables`.
    """

    def __init__(
        self, stores: Mapping[str, str], references: Sequence[str], variables: list[str]
    ) -> None:
        self.stores, self.variables = stores, variables
        name, *others = references
        jets = self._read_jets(name)
        jets["factor"] = (jets["weight"] / jets["event_weight"]).fillna(1)
        self.nominal = BudgetSample(name, name, jets, {})
        self.target = jets.loc[(jets["label"] == 1) & (jets["weight"] != 0), ["weight", *variables]]
        self.references = {name: self.nominal}
        for name in others:
            self.references[name] = self.read_sample(name)

    def _read_jets(self, name: str) -> pd.DataFrame:
        with add_error_context(f"samples.{name}"):
            jets = read_jet_table(self.stores[name], self.variables)
        position = hash_to_uniform(jets["split_id"].to_numpy(), 0, "resampling")
        return jets.assign(block=(position * BLOCK_COUNT).astype(np.int16))

    def read_sample(self, name: str) -> BudgetSample:
        if name in self.references:
            return self.references[name]
        jets, origin = self._read_jets(name), name
        for base in self.references.values():
            if (partner := find_partners(jets, base.jets)) is not None:
                origin, coverage = base.origin, base.coverage
                jets["block"] = np.where(
                    partner < 0, jets["block"], base.jets["block"].take(partner)
                )
                jets["factor"] = self._inherit_factors(jets, base.jets, partner)
                break
        else:
            with add_error_context(f"samples.{name} against {self.nominal.name}'s signal"):
                jets["factor"], coverage = self._match_spectra(jets)
        jets["weight"] = jets["event_weight"] * jets["factor"]
        return BudgetSample(name, origin, jets, coverage)

    def _find_nearest(self, jets: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
        """For each of `jets`, the row number of the nearest of `others` in `variables`."""
        from scipy.spatial import KDTree  # Slow to import, and most budgets never need it.

        scale = others[self.variables].std().replace(0, 1).fillna(1)
        return KDTree(others[self.variables] / scale).query(jets[self.variables] / scale)[1]

    def _inherit_factors(
        self, jets: pd.DataFrame, base: pd.DataFrame, partner: np.ndarray
    ) -> np.ndarray:
        """A jet that only the variation selects takes the factor of the most similar jet."""
        factors = np.where(partner < 0, 1, base["factor"].take(partner))
        for label, others in base.groupby("label"):
            is_new = (partner < 0) & (jets["label"] == label).to_numpy()
            if is_new.any() and (others["factor"] != 1).any():
                factors[is_new] = others["factor"].take(self._find_nearest(jets[is_new], others))
        return factors

    def _match_spectra(self, jets: pd.DataFrame) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        factors, coverage = np.ones(len(jets)), {}
        for label in jets["label"].unique() if self.variables else ():
            mask = (jets["label"] == label).to_numpy()
            factors[mask], fractions = match_to_target(
                jets.loc[mask, self.variables].to_numpy(float),
                jets.loc[mask, "event_weight"].to_numpy(),
                self.target[self.variables].to_numpy(float),
                self.target["weight"].to_numpy(),
            )
            if np.average(fractions, weights=self.target["weight"]) < MIN_COMPLETE_COVERAGE:
                coverage[int(label)] = fractions
        return factors, coverage

    def restrict_spectrum(
        self, jets: pd.DataFrame, sample: BudgetSample, other: BudgetSample
    ) -> pd.DataFrame:
        """Weight the `jets` of `sample` to the part of the spectrum that `other` covers too."""
        if not (gaps := [*sample.coverage.values(), *other.coverage.values()]):
            return jets
        nearest = self._find_nearest(jets, self.target)
        factors = np.min(gaps, axis=0)[nearest]
        for label, fractions in sample.coverage.items():
            mask = (jets["label"] == label).to_numpy() & (factors > 0)
            factors[mask] /= fractions[nearest[mask]]
        return jets.assign(weight=jets["weight"] * factors)
