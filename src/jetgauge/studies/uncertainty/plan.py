"""The score files and the settings of a config's uncertainty budget."""

from dataclasses import asdict
from itertools import permutations
from typing import Any

from jetgauge.config.uncertainties import Uncertainties
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.inputs import Variation
from jetgauge.studies.plan import Plan


class BudgetPlan:
    def __init__(self, plan: Plan, settings: Uncertainties) -> None:
        self.plan, self.settings, self.samples = plan, settings, settings.samples
        # By tagger and sample: why the tagger has no scores there.
        self.missing_scores = {
            tagger: {x: reason for x in self.samples if (reason := plan.explain_missing(tagger, x))}
            for tagger in plan.config.taggers
        }
        for reasons in self.missing_scores.values():
            if reason := reasons.get(settings.nominal_sample):
                raise JetgaugeError(f"uncertainties.nominal_sample: {reason}")
        for key, sample in settings.iterate_sample_references():
            if all(sample in reasons for reasons in self.missing_scores.values()):
                reason = self.missing_scores[plan.config.taggers[0]][sample]
                raise JetgaugeError(f"uncertainties.{key}: {reason}")
        sources = plan.external.sources.values()
        self.score_columns = [source.score_column for source in sources if source.score_column]
        self.score_keys = [
            (tagger, sample)
            for tagger, reasons in self.missing_scores.items()
            for sample in self.samples
            if sample not in reasons
        ]

    def list_scores(self) -> list[str]:
        """The file of each of `score_keys`. A tagger that never saw these jets scores them all."""
        sources, paths = self.plan.external.sources, []
        for tagger, sample in self.score_keys:
            split = "all" if tagger in sources and not sources[tagger].trained_on else "test"
            paths += self.plan.list_final_scores(tagger, self.samples[0], sample, split)[:1]
        return paths

    def _list_symmetrized(self) -> list[tuple[str, str]]:
        """The derived side of each envelope of a momentum scale and one sample with its own files.

        No other derived variation has an opposite, whose shift could stand for its own.
        """
        samples, comparisons = self.plan.config.samples, []
        pairs = [x for terms in self.settings.groups.values() for x in terms if len(x) == 2]
        for side, other in (order for pair in pairs for order in permutations(pair)):
            sample, reference = samples[side.sample], self.settings.get_reference(side)
            if (
                sample.base_sample == reference == self.settings.get_reference(other)
                and sample.build_variation() == Variation(sample.momentum_scale, seed=sample.seed)
                and not samples[other.sample].base_sample
            ):
                comparisons.append((side.sample, reference))
        return comparisons

    def build_spec(self) -> dict[str, Any]:
        """The fields of a `BudgetSpec`."""
        settings, config = self.settings, self.plan.config
        groups = {
            name: [[(x.sample, settings.get_reference(x)) for x in term] for term in terms]
            for name, terms in settings.groups.items()
        }
        return {
            "nominal_sample": settings.nominal_sample,
            "groups": groups,
            "symmetrized": self._list_symmetrized(),
            "working_points": asdict(config.working_points),
            "convention": settings.working_point_convention,
            "reweight_spectra": config.reweight_spectra,
        }
