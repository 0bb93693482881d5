"""The uncertainty budget of each tagger, and the entries that it is made of."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jetgauge.evaluation import budget
from jetgauge.evaluation.working_points import (
    Convention,
    Estimate,
    ScoredJets,
    create_missing_estimate,
    find_working_point,
)
from jetgauge.io.tables import write_csv
from jetgauge.results.observables import read_observables
from jetgauge.results.regions import compute_bin_edges
from jetgauge.results.scored_jets import get_replicas, join_scores
from jetgauge.settings import WorkingPoints
from jetgauge.studies.uncertainty.tables.variations import BudgetSample, BudgetSamples

EFFICIENCY_LABELS = {"signal_efficiency": 1, "background_efficiency": 0}
type Comparison = tuple[str, str]  # a sample, and its reference
type Region = tuple[float, float] | None  # the edges in pT, or None for all jets


@dataclass(frozen=True)
class BudgetSpec:
    nominal_sample: str
    groups: dict[str, list[list[Comparison]]]  # by name: terms, each of which is an envelope
    working_points: WorkingPoints
    convention: Convention = "interpolated"
    reweight_spectra: tuple[str, ...] = ("pt",)
    # One side of an up and down pair. For a tagger without scores on it, the other counts alone.
    symmetrized: tuple[Comparison, ...] = ()

    @property
    def comparisons(self) -> dict[Comparison, str]:
        """The group of each comparison."""
        return {x: name for name, terms in self.groups.items() for term in terms for x in term}


class Cell(NamedTuple):
    target: float
    region: Region
    quantity: str

    @property
    def key(self) -> dict[str, Any]:
        low, high = self.region or (np.nan, np.nan)
        edges = {"pt_low": low, "pt_high": high}
        return {"target_signal_efficiency": self.target, **edges, "quantity": self.quantity}


class TaggerBudget:
    """One tagger's nominal estimates, to which `add_comparison` adds each variation's shifts."""

    def __init__(
        self,
        scores: Mapping[str, str],
        samples: BudgetSamples,
        regions: list[Region],
        spec: BudgetSpec,
    ) -> None:
        """`scores` holds the tagger's score file of each sample that it has scores on."""
        self.scores, self.samples, self.regions, self.spec = scores, samples, regions, spec
        self.omitted = {x for x in spec.symmetrized if x[0] not in scores}
        self.thresholds: dict[tuple[float, Region], float] = {}
        self.nominal: dict[Cell, Estimate] = {}
        self.bounds: dict[Cell, float] = {}
        self.training: dict[Cell, budget.Uncertainty] = {}
        self.mean_pt: dict[Region, float] = {}
        self.shifts: dict[Cell, dict[Comparison, budget.Shift]] = defaultdict(dict)
        for region, rows, jets in self._iterate_regions(self._read_scored_jets(samples.nominal)):
            self.mean_pt[region] = rows.loc[rows["weight"] != 0, "pt"].mean()
            for target in spec.working_points.efficiencies if jets.has_both_classes else ():
                point = find_working_point(jets.roc, target, spec.convention)
                self.thresholds[target, region] = point.threshold
            self.nominal |= (estimates := self._estimate_region(jets, region))
            for cell, estimate in estimates.items():
                if cell.quantity == "rejection" and np.isnan(estimate.value):
                    self.bounds[cell] = jets.compute_rejection_bound(cell.target, spec.convention)
            replicas = [
                self._estimate_region(replace(jets, score=score), region)
                for score in get_replicas(rows)
            ]
            for cell in estimates if replicas else ():
                self.training[cell] = budget.compute_training_uncertainty(
                    [x[cell] for x in replicas]
                )

    def _read_scored_jets(self, sample: BudgetSample) -> pd.DataFrame:
        """A sample of one class borrows the other from the nominal sample."""
        jets = join_scores(sample.jets, self.scores[sample.name])
        if (labels := sample.jets["label"]).nunique() == 1:
            nominal = self._read_scored_jets(self.samples.nominal)
            jets = pd.concat([jets, nominal[nominal["label"] != labels.iloc[0]]])
        return jets

    def _iterate_regions(
        self, jets: pd.DataFrame
    ) -> Iterator[tuple[Region, pd.DataFrame, ScoredJets]]:
        for region in self.regions:
            rows = jets[jets["pt"].between(*region, inclusive="left")] if region else jets
            arrays = (rows[name].to_numpy() for name in ("label", "score", "weight", "block"))
            yield region, rows, ScoredJets(*arrays)

    def _estimate_region(self, jets: ScoredJets, region: Region) -> dict[Cell, Estimate]:
        estimates = {}
        for target in self.spec.working_points.efficiencies:
            rejection = jets.estimate_rejection(target, self.spec.convention)
            estimates[Cell(target, region, "rejection")] = rejection
            threshold = self.thresholds.get((target, region), np.inf)
            for quantity, label in EFFICIENCY_LABELS.items():
                estimates[Cell(target, region, quantity)] = jets.estimate_efficiency(
                    label, threshold
                )
        return estimates

    def _estimate_sample(self, sample: BudgetSample, other: BudgetSample) -> dict[Cell, Estimate]:
        """The estimates on `sample`, for a comparison with `other`."""
        if sample is self.samples.nominal and not other.coverage:
            return self.nominal
        if sample.name not in self.scores:
            return dict.fromkeys(self.nominal, create_missing_estimate(np.nan))
        rows = self.samples.restrict_spectrum(self._read_scored_jets(sample), sample, other)
        estimates: dict[Cell, Estimate] = {}
        for region, _, jets in self._iterate_regions(rows):
            estimates |= self._estimate_region(jets, region)
        return estimates

    def add_comparison(self, sample: BudgetSample, reference: BudgetSample) -> list[dict[str, Any]]:
        """Return its rows of the table of entries."""
        comparison, rows = (sample.name, reference.name), []
        references = self._estimate_sample(reference, sample)
        for cell, estimate in self._estimate_sample(sample, reference).items():
            shift = self.shifts[cell][comparison] = budget.compute_shift(estimate, references[cell])
            row = {
                "uncertainty_source": self.spec.comparisons[comparison],
                "sample": sample.name,
                "reference_sample": reference.name,
                "is_paired": sample.origin == reference.origin,
                "varied_value": estimate.value,
                "reference_value": references[cell].value,
                "relative_shift": shift.value,
                "relative_shift_err": shift.error,
                "is_noise": None if np.isnan(shift.value) else shift.is_noise,
                "effective_jet_count": estimate.passing_jets,
                "is_symmetrized": comparison in self.omitted,
            }
            rows.append(cell.key | row)
        return rows

    def _combine_sources(self, cell: Cell) -> dict[str, budget.Uncertainty]:
        groups = {
            name: [[self.shifts[cell][x] for x in term if x not in self.omitted] for term in terms]
            for name, terms in self.spec.groups.items()
        }
        groups["systematic"] = [term for terms in groups.values() for term in terms]
        sources = {name: budget.combine_shifts(terms) for name, terms in groups.items()}
        others = {"statistics": budget.compute_statistical_uncertainty(self.nominal[cell])}
        if self.training:
            others["training"] = self.training[cell]
        total = budget.compute_total([sources["systematic"], *others.values()])
        return sources | others | {"total": total}

    def iterate_rows(self) -> Iterator[dict[str, Any]]:
        symmetrized_sources = {self.spec.comparisons[x] for x in self.omitted}
        if symmetrized_sources:
            symmetrized_sources |= {"systematic", "total"}
        for cell, estimate in self.nominal.items():
            bound = self.bounds.get(cell, np.nan)
            for source, uncertainty in self._combine_sources(cell).items():
                if np.isnan(estimate.value):  # Two other samples may still have enough jets.
                    uncertainty = budget.Uncertainty(np.nan, np.nan)
                yield cell.key | {
                    "uncertainty_source": source,
                    "nominal_value": estimate.value if np.isnan(bound) else bound,
                    "relative_uncertainty": uncertainty.value,
                    "relative_uncertainty_err": uncertainty.error,
                    "is_lower_bound": not np.isnan(bound),
                    "effective_jet_count": estimate.passing_jets,
                    "is_noise": uncertainty.is_noise,
                    "noise_floor": uncertainty.noise_floor,
                    "relative_uncertainty_without_noise": uncertainty.without_noise,
                    "mean_pt": self.mean_pt[cell.region],
                    "nominal_threshold": self.thresholds.get((cell.target, cell.region), np.nan),
                    "is_symmetrized": source in symmetrized_sources,
                }


def build_budget_tables(
    stores: Mapping[str, str],
    scores: Mapping[str, Mapping[str, str]],
    pt_edges: np.ndarray,
    spec: BudgetSpec,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The budget and its entries, from the `stores` by sample and `scores` by tagger and sample."""
    references = dict.fromkeys([spec.nominal_sample, *(name for _, name in spec.comparisons)])
    samples = BudgetSamples(stores, list(references), list(spec.reweight_spectra))
    regions: list[Region] = [None, *pairwise(pt_edges.tolist())]
    budgets = {name: TaggerBudget(files, samples, regions, spec) for name, files in scores.items()}
    entries: dict[str, list[dict[str, Any]]] = {tagger: [] for tagger in budgets}
    for names in spec.comparisons:
        sample, reference = map(samples.read_sample, names)
        for tagger, rows in entries.items():
            rows += budgets[tagger].add_comparison(sample, reference)
    return (
        pd.DataFrame(
            {"tagger": name} | row for name in budgets for row in budgets[name].iterate_rows()
        ),
        pd.DataFrame({"tagger": name} | row for name in budgets for row in entries[name]),
    )


def write_tables(
    stores: list[str],
    scores: list[str],
    observables: str,
    table: str,
    entries: str,
    samples: list[str],
    score_keys: list[tuple[str, str]],
    missing_scores: dict[str, dict[str, str]],
    budget_spec: BudgetSpec,
) -> None:
    """`samples` names the `stores`, and `score_keys` has the tagger and sample of the `scores`.

    `observables` is the nominal sample's file. `missing_scores` explains, by tagger and sample,
    each absent score file.
    """
    files: dict[str, dict[str, str]] = defaultdict(dict)
    for (tagger, sample), path in zip(score_keys, scores, strict=True):
        files[tagger][sample] = path
    pt = read_observables([observables])[budget_spec.nominal_sample]["pt"]
    edges = compute_bin_edges(pt, budget_spec.working_points.pt_bins)
    stores_by_sample = dict(zip(samples, stores, strict=True))
    sources, shifts = build_budget_tables(stores_by_sample, files, edges, budget_spec)
    shifts["note"] = [
        next(filter(None, map(missing_scores[tagger].get, names)), None)
        for tagger, *names in shifts[["tagger", "sample", "reference_sample"]].to_numpy()
    ]
    if (is_symmetrized := shifts["is_symmetrized"]).any():
        shifts.loc[is_symmetrized, "note"] += (
            ". Its envelope is symmetrized, with the magnitude of the other side's shift"
        )
    write_csv(shifts, entries)
    write_csv(sources, table)
