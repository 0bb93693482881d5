"""The surrogates, synthetic samples and trainings of the limit study, their files and settings."""

import math
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from itertools import product
from typing import Any

from jetgauge.config.limit import Limit
from jetgauge.generators.request import compute_shard_seed
from jetgauge.settings import Splits, Surrogate
from jetgauge.studies.plan import Plan, Seed

MAX_CLAIM_JETS = 200_000  # sampled by a null or closure test, in one job
MAX_PAIRED_JETS = 400_000  # from each of two samples, for a training that holds both in memory
MIN_STEPS = 300  # A small training set gets more epochs, so that it is not limited by its steps.
MIN_VALIDATION_JETS = 200
SPLIT_NAMES = ("train", "validation", "test")


def get_synthetic_name(sample: str) -> str:
    """The name of the jets from the surrogate of `sample`. No other sample's name has an @."""
    return f"{sample}@synthetic"


def get_fit_name(sample: str) -> str:
    return f"samples/{sample}"


@dataclass(frozen=True)
class SyntheticSample:
    origin: str  # the sample whose surrogate generates it
    parts: dict[str, int]  # the jet count of each split, or of "all"
    seed: int = 0


@dataclass(frozen=True)
class SurrogateFit:
    sample: str
    settings: Surrogate
    jet_count: int | None = None  # None: as many as there are real training jets
    halves_of: int | None = None  # the class whose two halves replace the classes


@dataclass(frozen=True)
class TaggerRun:
    study: str
    sample: str
    particle_count: int
    jet_count: int | None = None  # None: the whole training split


class LimitPlan:
    def __init__(self, plan: Plan, settings: Limit) -> None:
        self.plan, self.settings, self.root = plan, settings, f"{plan.paths.root}/limit"
        self.real, self.truth = settings.sample, get_synthetic_name(settings.sample)
        self.true_fit = get_fit_name(self.real)
        self.splits = settings.splits or plan.config.splits
        self.seeds = range(settings.seeds or plan.config.seeds)
        self.scanned_tagger = settings.taggers[0]  # for sizes, constituents and fidelity
        self.grid = f"{self.root}/grid.json"
        self.class_titles = {
            side: getattr(settings, side) or title
            for side, title in plan.config.class_titles.items()
        }
        samples = plan.config.samples | settings.samples
        self.titles = {name: sample.get_title(name) for name, sample in samples.items()}

        parts = {name: getattr(settings.synthetic, name) for name in SPLIT_NAMES}
        self.synthetic_samples = {
            get_synthetic_name(name): SyntheticSample(name, parts)
            for name in (self.real, *settings.others)
        } | {
            name: SyntheticSample(sample.surrogate, {"all": sample.jets or 0}, sample.seed)
            for name, sample in samples.items()
            if sample.surrogate
        }
        self._add_fits(settings.surrogate)
        self._add_runs(settings.surrogate.max_particles)

    def _add_fits(self, default: Surrogate) -> None:
        origins = (sample.origin for sample in self.synthetic_samples.values())
        self.fits = {get_fit_name(origin): SurrogateFit(origin, default) for origin in origins}
        closures = {
            f"closure/jets{size}": SurrogateFit(self.truth, default, size)
            for size in sorted(self.settings.closure_sizes)
        } | {"closure/matched": SurrogateFit(self.truth, default)}
        other_head = replace(
            default, head="joint" if default.head == "factorised" else "factorised"
        )
        other_classes = replace(
            default, classes="separate" if default.classes == "conditional" else "conditional"
        )
        variants = {"variants/classes": SurrogateFit(self.real, other_classes)}
        if default.model == "tokenised":
            variants["variants/head"] = SurrogateFit(self.real, other_head)
        self.fits |= closures | variants
        self.closures, self.variants = list(closures), [self.true_fit, *variants]
        self.nulls = self._add_nulls(default)
        self.variant_nulls = self.nulls + self._add_nulls(variants["variants/classes"].settings)

    def _add_nulls(self, settings: Surrogate) -> list[str]:
        nulls = {
            f"null/{settings.classes}/label{label}": SurrogateFit(self.real, settings, None, label)
            for label in (0, 1)
        }
        self.fits |= nulls
        return list(nulls)

    def _add_runs(self, max_particles: int) -> None:
        truth = self.truth
        self.runs = {
            truth: TaggerRun("taggers", truth, max_particles),
            self.real: TaggerRun("fidelity", self.real, max_particles),
        }
        for name in map(get_synthetic_name, self.settings.others):
            self.runs[name] = TaggerRun("shortfall", name, max_particles)
        for size in self.settings.smaller_sizes:
            self.runs[f"{truth}/jets{size}"] = TaggerRun(
                "training_size", truth, max_particles, size
            )
        for count in self.settings.fewer_constituents:
            self.runs[f"{truth}/first{count}"] = TaggerRun("constituents", truth, count)

    def select_runs(self, *studies: str) -> list[str]:
        return [name for name, run in self.runs.items() if run.study in studies]

    def get_surrogate(self, fit: str) -> str:
        return f"{self.root}/surrogates/{fit}/model.pt"

    def get_model(self, tagger: str, run: str, seed: Seed, filename: str = "model.pt") -> str:
        return f"{self.root}/models/{tagger}/{run}/seed{seed}/{filename}"

    def get_scores(self, tagger: str, run: str, seed: Seed, sample: str) -> str:
        return f"{self.root}/scores/{tagger}/{run}/seed{seed}/{sample}.h5"

    def list_scores(self, taggers: Sequence[str], runs: Sequence[str], sample: str) -> list[str]:
        return [self.get_scores(*key, sample) for key in product(taggers, runs, self.seeds)]

    def list_real_scores(self) -> list[str]:
        """The scores of the real test jets, from this study's tagger and from the config's."""
        plan, real = self.plan, self.real
        paths = self.list_scores([self.scanned_tagger], [real, self.truth], real)
        for tagger in plan.config.taggers if real in plan.samples else ():
            if not plan.explain_missing(tagger, real):
                paths += plan.list_final_scores(tagger, real, real, "test")
        return paths

    def list_likelihoods(self, fits: Sequence[str], sample: str, split: str = "test") -> list[str]:
        return [f"{self.root}/likelihoods/{fit}/{sample}.{split}.h5" for fit in fits]

    def list_claims(self, fits: Sequence[str]) -> list[str]:
        """The likelihoods of each surrogate's own jets."""
        return [f"{self.root}/claims/{fit}.h5" for fit in fits]

    def list_shards(self, sample: str, suffix: str = "jets") -> list[str]:
        return [
            f"{self.root}/shards/{sample}/{part}/{index}.{suffix}.h5"
            for part, jet_count in self.synthetic_samples[sample].parts.items()
            for index in range(math.ceil(jet_count / self.settings.synthetic.shard_jets))
        ]

    def get_fit_inputs(self, fit: str) -> dict[str, str]:
        inputs = {"store": self.plan.paths.get_store(self.fits[fit].sample)}
        if self.fits[fit].sample == self.truth and self.fits[fit].jet_count is None:
            inputs["size_reference"] = self.get_surrogate(self.true_fit)
        return inputs

    def get_fit_seed(self, fit: str) -> int:
        """A closure test must not start from the truth's weights. Variants share its batches."""
        name = self.true_fit if fit in self.variants else fit
        return compute_shard_seed(name, self.settings.seed, 0, 0)

    def describe_likelihoods(self, fit: str, tested: str, split: str) -> dict[str, str]:
        return {"train": get_synthetic_name(self.fits[fit].sample), "test": tested, "split": split}

    def describe_shard(self, synthetic: str, part: str, index: str) -> dict[str, Any]:
        sample, size = self.synthetic_samples[synthetic], self.settings.synthetic.shard_jets
        # The parts' shards are interleaved, so that no two shards of a sample share a seed.
        number = len(sample.parts) * int(index) + list(sample.parts).index(part)
        return {
            "per_class": min(size, sample.parts[part] - size * int(index)) // 2,
            "seed": compute_shard_seed(synthetic, sample.seed, 0, number),
            "split": part if part in SPLIT_NAMES else None,
        }

    def build_view(self, sample: str, *split_names: str, **fields: Any) -> dict[str, Any]:
        """The fields of a `View`, for a job that reads the named splits."""
        splits = Splits() if sample in self.synthetic_samples else self.splits
        particles = self.settings.surrogate.max_particles
        return {"splits": splits.select_fields(*split_names), "particles": particles} | fields

    def build_fit_view(self, name: str) -> dict[str, Any]:
        fit = self.fits[name]
        view = self.build_view(fit.sample, "train", "validation", halves_of=fit.halves_of)
        view["splits"]["train"] = fit.jet_count or view["splits"]["train"]
        return view

    def build_run_view(self, name: str) -> dict[str, Any]:
        run = self.runs[name]
        view = self.build_view(run.sample, "train", "validation", particles=run.particle_count)
        if run.jet_count:
            available = self.settings.synthetic.validation
            validation = min(available, max(run.jet_count, MIN_VALIDATION_JETS))
            view["splits"] |= {"train": run.jet_count, "validation": validation}
        return view

    def get_spec(self, tagger: str, run: str, seed: Seed) -> dict[str, Any]:
        spec, jet_count = self.plan.get_spec(tagger, seed), self.runs[run].jet_count
        spec["splits"], training = self.build_run_view(run)["splits"], spec["training"]
        del spec["extra_features"]  # The surrogate describes no columns.
        training["max_particles"] = self.runs[run].particle_count  # all that the optimum sees
        training["epochs"] = self.settings.epochs or training["epochs"]
        if jet_count:
            steps = training["epochs"] * max(1, jet_count // training["batch_size"])
            factor = math.ceil(MIN_STEPS / steps)
            training["patience"] = factor * (training["patience"] or training["epochs"])
            training["epochs"] *= factor
        return spec

    def get_reweighter_spec(self) -> dict[str, Any]:
        spec, synthetic = self.plan.get_reweighter_spec(0), self.settings.synthetic
        del spec["extra_features"]  # Synthetic jets have no columns.
        spec["training"]["max_particles"] = self.settings.surrogate.max_particles
        sizes = {name: min(getattr(synthetic, name), MAX_PAIRED_JETS) for name in SPLIT_NAMES}
        sizes["train"] = min(sizes["train"], self.splits.train or MAX_PAIRED_JETS)
        return spec | {"splits": sizes}

    def group_score_tasks(self) -> dict[str, list[tuple[str, int, str]]]:
        """The (run, seed, tested sample) of each score file, in groups that share a job."""
        real, truth = self.real, self.truth
        groups = {
            "taggers": [(truth, truth)],
            "scans": [(run, truth) for run in self.select_runs("training_size", "constituents")],
            "shortfall": [(run, truth) for run in self.select_runs("shortfall")],
            "fidelity": [(real, real), (truth, real), (real, truth)],
        }
        return {
            name: [(run, seed, tested) for (run, tested), seed in product(pairs, self.seeds)]
            for name, pairs in groups.items()
            if pairs
        }

    def build_score_task(self, tagger: str, name: str, seed: Seed, tested: str) -> dict[str, Any]:
        """The fields of a `BinnedScoreTask`, for the run `name` on the sample `tested`."""
        run = self.runs[name]
        full_size = self.settings.synthetic.train if run.sample in self.synthetic_samples else None
        point = {
            "study": run.study,
            "training_size": run.jet_count or full_size,
            "constituents": run.particle_count,
        }
        model = {"tagger": tagger, "method": "single", "train": run.sample, "seed": int(seed)}
        return {
            "header": model | {"test": tested, "split": "test", "points": [point]},
            "view": self.build_view(tested, "test", particles=run.particle_count),
        }
