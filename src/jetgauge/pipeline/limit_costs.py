"""The costs of the limit study's jobs."""

import math
from collections.abc import Sequence

from jetgauge.pipeline.costs import HELD_JET_BYTES, Cost, estimate_network
from jetgauge.pipeline.sizes import StudySizes
from jetgauge.settings import Surrogate
from jetgauge.studies.limit.plan import MAX_PAIRED_JETS, LimitPlan

# In units of one pass of a surrogate over a jet. Both give the likelihoods under both classes.
LIKELIHOOD_PASSES, SAMPLING_PASSES = 2.5, 8
MIN_PARTICLE_FRACTION = 0.3  # A step's overhead remains, however few particles a jet keeps.


def compute_surrogate_cost(settings: Surrogate) -> float:
    """Its time over bpn_lite's. Measured at the width 48, and if tokenised at the paper's size."""
    if settings.model == "continuous":
        return 1 + 0.45 * (settings.width / 48) ** 2
    return 0.65 + settings.layers * settings.width**2 / 18_000


class LimitCosts:
    def __init__(self, limit: LimitPlan, sizes: StudySizes) -> None:
        self.limit, self.sizes, self.config = limit, sizes, limit.plan.config
        self.surrogate_cost = compute_surrogate_cost(limit.settings.surrogate)

    @property
    def real_jets(self) -> float:
        return self.sizes.count_split(self.limit.real, "train")

    def estimate_fit(self, name: str) -> Cost:
        fit = self.limit.fits[name]
        jet_count = (fit.jet_count or self.real_jets) / (1 if fit.halves_of is None else 2)
        return estimate_network(
            trained_jets=fit.settings.epochs * jet_count,
            scored_jets=fit.settings.epochs * self.sizes.count_split(fit.sample, "validation"),
            stored_jets=self.sizes.count_jets(fit.sample),
            cost=self.surrogate_cost,
            batch_size=fit.settings.batch_size,
            memory_mb=100 * self.surrogate_cost,
        )

    def estimate_sampling(self, jet_count: float, passes: float = SAMPLING_PASSES) -> Cost:
        return estimate_network(
            scored_jets=passes * jet_count,
            stored_jets=jet_count,
            cost=self.surrogate_cost,
            memory_mb=100 * self.surrogate_cost,
        )

    def estimate_likelihoods(self, sample: str, split: str) -> Cost:
        return self.estimate_sampling(self.sizes.count_split(sample, split), LIKELIHOOD_PASSES)

    def _get_particle_fraction(self, run: str) -> float:
        multiplicity = self.sizes.get_multiplicity(self.limit.real)
        fraction = self.limit.runs[run].particle_count / multiplicity
        return min(max(fraction, MIN_PARTICLE_FRACTION), 1)

    def estimate_run(self, tagger: str, run: str, jet_count: float | None = None) -> Cost:
        """For the training of one seed, on the run's own jets or else on `jet_count`."""
        settings, spec = self.config.tagger_configs[tagger], self.limit.get_spec(tagger, run, 0)
        sample, epochs = self.limit.runs[run].sample, spec["training"]["epochs"]
        train, validation = (
            spec["splits"][x] or self.sizes.count_split(sample, x) for x in ("train", "validation")
        )
        return estimate_network(
            trained_jets=epochs * (jet_count or train),
            scored_jets=epochs * validation,
            stored_jets=self.sizes.count_jets(sample),
            cost=settings.cost * self._get_particle_fraction(run),
            batch_size=settings.training.batch_size,
            memory_mb=settings.memory_mb + (jet_count or 0) * HELD_JET_BYTES / 1e6,
        )

    def estimate_scoring(self, tagger: str, tasks: Sequence[tuple[str, int, str]]) -> Cost:
        """`tasks` are a group of `LimitPlan.group_score_tasks`."""
        settings = self.config.tagger_configs[tagger]
        counts = [self.sizes.count_split(tested, "test") for _, _, tested in tasks]
        fractions = (self._get_particle_fraction(run) for run, _, _ in tasks)
        draws = self.config.prediction.draws if settings.is_bayesian else 1
        return estimate_network(
            scored_jets=draws * math.sumprod(counts, fractions),
            stored_jets=max(counts),
            cost=settings.cost,
            memory_mb=settings.memory_mb,
        )

    def estimate_two_sample_test(self) -> Cost:
        jet_count = min(self.real_jets, self.limit.settings.synthetic.train, MAX_PAIRED_JETS)
        return self.estimate_run(self.limit.scanned_tagger, self.limit.real, 2 * jet_count)

    def estimate_reweighter_check(self) -> Cost:
        spec = self.limit.get_reweighter_spec()
        splits, folds = spec["splits"], self.config.interpolation.reweighting.folds
        passes = folds * spec["training"]["kept_draws"] + LIKELIHOOD_PASSES * self.surrogate_cost
        return estimate_network(
            trained_jets=spec["training"]["epochs"] * (folds - 1) * splits["train"],
            scored_jets=passes * (splits["validation"] + splits["test"]),
            memory_mb=sum(splits.values()) * HELD_JET_BYTES / 1e6,
        )
