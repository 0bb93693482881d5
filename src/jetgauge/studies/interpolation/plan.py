"""The designs and reweighters of the interpolation study, and the settings of their jobs."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import product
from typing import Any, get_args

from jetgauge.config.interpolation import Method
from jetgauge.config.interpolation_paths import MIXTURES, InterpolationPath
from jetgauge.studies.interpolation.fit_plan import FitPlan
from jetgauge.studies.plan import Design, Plan, Seed

LABELS = (0, 1)


class InterpolationPlan:
    """Groups of designs. A group is empty if the config lacks the keys that it needs.

    The groups of every method exist, so that any figure can be asked for by name. Only those in
    `interpolation.methods` are part of the default run.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.settings = settings = plan.config.interpolation
        self.pairs = [InterpolationPath(source, (target,)) for source, target in settings.pairs]
        self.pair_names = [pair.name for pair in self.pairs]
        self.methods: Sequence[str] = settings.methods
        if plan.config.claims and "methods" not in settings.model_fields_set:
            self.methods = get_args(Method)  # The paper's claims are about its own methods.
        # The pairs whose single-sample models are the ends of a mixed scan.
        self.mixed_pair_names = self.pair_names if "mixed" in self.methods else []
        self.fit = FitPlan(plan) if plan.config.data_fit.is_enabled else None
        points = [{"r": r} for r in settings.r]
        self.joint = [Design(f"joint/{pair}", "joint", pair, points) for pair in self.pair_names]
        self.mixed = [
            Design(f"mixed/{pair}/r{r:g}", "mixed", pair, [{"r": r}])
            for pair in self.pair_names
            for r in settings.r[1:-1]  # The endpoints are the single-sample models.
        ]
        self.conditional = [self._build_conditional(pair) for pair in self.pairs]
        self.continuous = self._build_continuous(settings.calibration)
        self.default_links = self.list_links(self.conditional + self.continuous)
        self.scans = self.select_scans(self.methods)
        self.default_designs = [x for x in self.scans if x.method != "single"]
        self.default_designs += self.continuous if "conditional" in self.methods else []

        has_mixtures = self.pairs and (settings.calibration or settings.weak.enriched)
        self.weak_taggers = [Design(f"weak/{MIXTURES}", "weak", MIXTURES)] if has_mixtures else []
        self.weak_conditional = self._build_continuous(MIXTURES if has_mixtures else None)
        self.weak = self.weak_taggers + self.weak_conditional
        self.several = self._build_several()
        self.adversarial = [
            Design(
                f"adversarial/{pair}/strength{value:g}", "adversarial", pair, [{"strength": value}]
            )
            for pair in self.pair_names
            for value in settings.strengths
        ]

    def select_scans(self, methods: Sequence[str]) -> list[Design]:
        """Every model of `methods` along a pair."""
        ends = self.plan.select_singles(*(name for pair in self.pairs for name in pair.samples))
        groups = {"joint": self.joint, "mixed": ends + self.mixed, "conditional": self.conditional}
        return [design for method in methods for design in groups[method]]

    @property
    def compared_methods(self) -> Sequence[str]:
        """Those of the config, or all if it has only one."""
        return self.methods if len(self.methods) > 1 else get_args(Method)

    def _build_conditional(
        self, path: InterpolationPath, points: list[dict[str, float]] | None = None
    ) -> Design:
        method = "weak" if MIXTURES in path.targets else "conditional"
        points = points or [{"r": r} for r in self.settings.r]
        return Design(f"conditional/{path.name}", method, path.name, points)

    def _build_continuous(self, calibration: str | None) -> list[Design]:
        if calibration is None:
            return []
        paths = (
            pair.extend_to(r, calibration) for pair in self.pairs for r in self.settings.onward
        )
        return [self._build_conditional(path) for path in dict.fromkeys(paths)]

    def _build_several(self) -> list[Design]:
        samples = self.settings.several
        if not samples and self.settings.calibration:
            samples = [*self.pairs[0].samples, self.settings.calibration]
        if not samples:
            return []
        source, *targets = samples
        points = [
            {f"r_{target}": r for target, r in zip(targets, exponents, strict=True)}
            for exponents in product(self.settings.r, repeat=len(targets))
            if sum(exponents) <= 1 + 1e-9
        ]
        return [self._build_conditional(InterpolationPath(source, tuple(targets)), points)]

    def list_stores(self, path: str) -> list[str]:
        """The stores of the samples of the interpolation path named `path`."""
        return [self.plan.paths.get_store(name) for name in InterpolationPath.parse(path).samples]

    def list_links(self, designs: Iterable[Design]) -> list[str]:
        """The pairs of samples whose reweighters the conditional `designs` need."""
        links = (link for design in designs for link in InterpolationPath.parse(design.train).links)
        return list(dict.fromkeys(link.name for link in links))

    def list_reweighter_files(
        self, links: Sequence[str], filename: str, seeds: Sequence[Seed] | None = None
    ) -> list[str]:
        """The file `filename` of each link, seed and class, in that order."""
        return [
            f"{self.plan.paths.root}/reweighters/{link}/seed{seed}/label{label}/{filename}"
            for link, seed, label in product(links, seeds or range(self.plan.config.seeds), LABELS)
        ]

    def get_fractions(self) -> dict[str, Any]:
        return asdict(self.settings.weak.fractions)

    def describe_link(self, name: str, label: str) -> dict[str, Any]:
        """The fields of a `Link`."""
        is_weak = MIXTURES in InterpolationPath.parse(name).targets
        fractions = self.get_fractions() if is_weak else None
        return {"name": name, "label": int(label), "fractions": fractions}

    def list_selection_scores(self, sample: str, benchmark: list[Design]) -> dict[str, list[str]]:
        """The inputs of a recommendation of r for `sample`."""
        return {
            "validation": self.plan.list_scores(self.scans, [sample], "validation"),
            "test": self.plan.list_scores(self.scans, [sample]),
            "benchmark": self.plan.list_scores(benchmark, [sample]),
        }
