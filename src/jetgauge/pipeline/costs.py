"""The time and memory that each type of job is expected to need.

The rates are measured: on one core of a Zen 3 in fp32 while the other cores are busy, and on an
H100. benchmarks/rates.py measures the networks', and benchmarks/estimate.py checks a whole study.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.config.taggers import TaggerConfig
from jetgauge.generators.request import SHOWER
from jetgauge.pipeline.sizes import TYPICAL_PARTICLES, StudySizes
from jetgauge.settings import DEFAULT_TAGGER
from jetgauge.studies.interpolation.fit_plan import FitPlan
from jetgauge.studies.plan import Design
from jetgauge.taggers import get_preset, resolve_architecture

# Jets/s of bpn_lite, with TYPICAL_PARTICLES in a jet. A preset's `cost` is relative to these.
TRAINING_RATE, PREDICTION_RATE = 1_600, 5_500
GPU_SPEEDUP = 50  # of plain PyTorch over one core, for a batch that fills the GPU
GPU_STEP_SECONDS = 0.027  # of a training step that does not fill it
GENERATED_JETS_PER_SECOND = {"pythia": 40, "herwig": 2.5, "sherpa": 4.5, SHOWER: 10_000}
GENERATOR_SETUP_SECONDS = {"herwig": 60, "sherpa": 300}
STREAMED_MB_PER_SECOND = 20
OBSERVABLE_RATE = 10_000  # jets/s of a pass over all pairs of particles, or of a reclustering
START_SECONDS, START_MB = 2, 400  # of a job without PyTorch
TORCH_START_SECONDS, TORCH_START_MB = 7, 1_400
HELD_JETS = 50_000  # with their particles, in a job that streams the others
HELD_JET_BYTES, STREAMED_JET_BYTES = 4_000, 120
JOINT_DRAWS = 4  # see `training.joint`
IMPORTANCE_JETS, IMPORTANCE_PASSES = 20_000, 22  # see `studies.importance`


@dataclass(frozen=True)
class Cost:
    """Of a whole job, with its start."""

    seconds: float  # on one core
    mem_mb: float
    gpu_seconds: float | None = None  # with a GPU; None if it cannot use one


def estimate_streaming(size_mb: float, memory_fraction: float) -> Cost:
    """For a job that reads `size_mb` of input, and holds `memory_fraction` of that in memory."""
    return Cost(
        START_SECONDS + size_mb / STREAMED_MB_PER_SECOND, START_MB + memory_fraction * size_mb
    )


def estimate_network(
    *,
    trained_jets: float = 0,
    scored_jets: float = 0,
    stored_jets: float = 0,
    cost: float = 1,
    batch_size: int = 128,
    memory_mb: float = 0,
) -> Cost:
    """For a network that takes `cost` times as long as bpn_lite, and `memory_mb` for a step.

    `trained_jets` is jets times epochs, and `scored_jets` jets times draws. The job reads
    `stored_jets` distinct jets, and streams them.
    """
    training, scoring = cost * trained_jets / TRAINING_RATE, cost * scored_jets / PREDICTION_RATE
    gpu_training = max(training / GPU_SPEEDUP, GPU_STEP_SECONDS * trained_jets / batch_size)
    jet_bytes = min(stored_jets, HELD_JETS) * HELD_JET_BYTES + stored_jets * STREAMED_JET_BYTES
    return Cost(
        TORCH_START_SECONDS + training + scoring,
        TORCH_START_MB + memory_mb + jet_bytes / 1e6,
        TORCH_START_SECONDS + gpu_training + scoring / GPU_SPEEDUP,
    )


class CostModel:
    """The costs of one study's jobs. A `tagger` that is not in the config means bpn_lite."""

    def __init__(self, sizes: StudySizes) -> None:
        self.sizes, self.plan, self.config = sizes, sizes.plan, sizes.plan.config
        architecture = resolve_architecture(DEFAULT_TAGGER)
        self.default_tagger = TaggerConfig(
            "", DEFAULT_TAGGER, architecture=architecture, training=self.config.training
        )

    def _get_tagger(self, tagger: str | None) -> TaggerConfig:
        return self.plan.tagger_configs.get(tagger or "", self.default_tagger)

    def _count_typical_jets(self, samples: Iterable[str], split: str) -> float:
        """The number of typical jets that have as many particles as this split of `samples`."""
        counts = (
            self.sizes.count_split(x, split) * self.sizes.get_multiplicity(x) for x in samples
        )
        return sum(counts) / TYPICAL_PARTICLES

    def estimate_training(
        self,
        tagger: str | None,
        samples: Sequence[str],
        epochs: float | None = None,
        fraction: float = 1,
    ) -> Cost:
        """For a `fraction` of the training jets of all `samples`. A member trains on 0.5."""
        settings = self._get_tagger(tagger)
        epochs = epochs or settings.training.epochs
        return estimate_network(
            trained_jets=epochs * fraction * self._count_typical_jets(samples, "train"),
            scored_jets=epochs * self._count_typical_jets(samples, "validation"),
            stored_jets=sum(map(self.sizes.count_jets, samples)),
            cost=settings.cost,
            batch_size=max(1, int(fraction * settings.training.batch_size)),
            memory_mb=settings.memory_mb,
        )

    def estimate_design(self, tagger: str, design: Design) -> Cost:
        """For the training of one seed."""
        if design.method in ("joint", "adversarial"):
            return self.estimate_training(tagger, InterpolationPath.parse(design.train).samples)
        sample, point = design.train, design.points[0]
        if sample not in self.plan.samples:
            sample = self.plan.nominal_sample  # Each sample has the same training size.
        if "training_size" not in point:
            return self.estimate_training(tagger, [sample])
        fraction = point["training_size"] / self.sizes.count_split(sample, "train")
        return self.estimate_training(tagger, [sample], point["epochs"] * fraction)

    def estimate_passes(
        self, tagger: str | None, samples: Sequence[str], split: str, passes: float
    ) -> Cost:
        """For `passes` of a trained network over a split of each of `samples`, or over "all"."""
        settings = self._get_tagger(tagger)
        held_jets = max((self.sizes.count_split(name, split) for name in samples), default=0)
        return estimate_network(
            scored_jets=passes * self._count_typical_jets(samples, split),
            stored_jets=max(map(self.sizes.count_jets, samples), default=0),
            cost=settings.cost,
            memory_mb=settings.memory_mb / 2 + held_jets * HELD_JET_BYTES / 1e6,
        )

    def count_draws(self, tagger: str, is_ensemble: bool = False) -> int:
        """The passes of a prediction. Members share the draws, but each makes at least two."""
        settings = self._get_tagger(tagger)
        member_count = settings.training.ensemble_size if is_ensemble else 1
        if not settings.is_bayesian:
            return member_count
        return max(self.config.prediction.draws, 2 * member_count)

    def estimate_scoring(self, tagger: str, pairs: Iterable[tuple[str, str]], split: str) -> Cost:
        """For one seed on each (design, sample). Only a joint model scans r in one pass."""
        designs = ((self.plan.designs[design], sample) for design, sample in pairs)
        samples = [
            sample
            for design, sample in designs
            for _ in design.points[: 1 if design.method == "joint" else None]
        ]
        return self.estimate_passes(tagger, samples, split, self.count_draws(tagger))

    def estimate_ensemble_scoring(self, tagger: str, samples: Sequence[str], split: str) -> Cost:
        return self.estimate_passes(tagger, samples, split, self.count_draws(tagger, True))

    def estimate_external_scoring(self, sample: str, split: str) -> Cost:
        """The network is not known, so it is taken for a ParT."""
        return self.estimate_passes(None, [sample], split, get_preset("part").cost)

    def estimate_joint_outputs(self, fit: FitPlan, samples: Sequence[str], split: str) -> Cost:
        draws = JOINT_DRAWS if self._get_tagger(fit.tagger).is_bayesian else 1
        passes = fit.spec["training"]["ensemble_size"] // 2 * draws  # one member of each pair
        return self.estimate_passes(fit.tagger, samples, split, passes)

    def estimate_importance(self, tagger: str) -> Cost:
        sample, size = self.plan.leaderboard_sample, self._get_tagger(tagger).training.ensemble_size
        fraction = IMPORTANCE_JETS / max(self.sizes.count_split(sample, "test"), IMPORTANCE_JETS)
        passes = IMPORTANCE_PASSES * fraction * size * (1 + self._get_tagger(tagger).is_bayesian)
        return self.estimate_passes(tagger, [sample], "test", passes)

    def estimate_observables(self, sample: str) -> Cost:
        passes = 1 + len({*self.config.observables} & {"tau21", "tau32", "d2", "n_sd"})
        seconds = passes * self._count_typical_jets([sample], "all") / OBSERVABLE_RATE
        column_bytes = 24 * (10 + len(self.config.observables)) * self.sizes.count_jets(sample)
        return Cost(START_SECONDS + seconds, START_MB + column_bytes / 1e6)

    def estimate_generator_setup(self, sample: str) -> Cost:
        generator = self.sizes.sources.requests[sample].generator
        return Cost(START_SECONDS + GENERATOR_SETUP_SECONDS.get(generator, 0), 2 * START_MB)

    def estimate_shard(self, sample: str) -> Cost:
        settings = self.sizes.sources.samples[sample]
        seconds = settings.shard_size / GENERATED_JETS_PER_SECOND[str(settings.generator)]
        return Cost(START_SECONDS + seconds, 2 * START_MB)
