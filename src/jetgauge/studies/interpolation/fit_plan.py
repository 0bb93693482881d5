"""The joint ensemble and the files of the fit to data, and the settings of their jobs."""

from dataclasses import asdict
from typing import Any

from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.evaluation.joint import name_cells
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.settings import DEFAULT_TAGGER, Training
from jetgauge.studies.plan import Plan

DATA, CLOSURE = "data", "closure"  # the data sets: the regions, and the closure sample


class FitPlan:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.settings = plan, plan.config.data_fit
        self.regions, closure_sample = self.settings.regions, self.settings.closure_sample
        paired = dict.fromkeys(name for pair in plan.config.interpolation.pairs for name in pair)
        candidates = [name for name in paired or plan.samples if name != closure_sample]
        self.samples = self.settings.samples or candidates
        self.nominal_sample = self.settings.nominal_sample or next(
            (name for name in (plan.nominal_sample, *plan.samples) if name in self.samples), ""
        )
        with add_error_context("data_fit"):
            self._check_samples()
        self.path = InterpolationPath(self.samples[0], tuple(self.samples[1:])).name
        self.design = f"joint/{self.path}"
        self.closure_samples = [closure_sample] if closure_sample else []
        self.datasets = [DATA] * bool(self.regions) + [CLOSURE] * bool(closure_sample)
        self.scored_samples = [*self.samples, *self.regions, *self.closure_samples]
        # The joint model has the first trained tagger's network, or else the default one.
        self.tagger = plan.primary_tagger or DEFAULT_TAGGER
        self.spec = self._build_spec()
        # A score file may not cover every simulated sample.
        self.taggers = [
            tagger
            for tagger in plan.config.taggers
            if not any(plan.explain_missing(tagger, sample) for sample in self.samples)
        ]

    def _check_samples(self) -> None:
        if self.settings.closure_sample in self.samples:
            raise JetgaugeError(f"closure_sample must not be one of samples, {self.samples}")
        name_cells(self.samples)
        if self.nominal_sample not in self.samples:
            raise JetgaugeError(
                f"nominal_sample must be one of the joint model's samples, {self.samples}, "
                f"not {self.nominal_sample!r}"
            )

    def _build_spec(self) -> dict[str, Any]:
        """The fields of the ensemble's `TrainingSpec`. A fit needs at least two members."""
        plan = self.plan
        if plan.primary_tagger:
            spec = plan.get_ensemble_spec(self.tagger)
        else:
            spec = plan.get_reweighter_spec(0) | {"training": asdict(plan.config.training)}
            spec["splits"] = plan.get_splits("train", "validation")
        if spec["training"]["ensemble_size"] == 1:
            spec["training"]["ensemble_size"] = 2
        return spec

    def list_members(self) -> list[str]:
        size = Training(**self.spec["training"]).ensemble_size
        return [self.plan.paths.get_member(self.tagger, self.design, x) for x in range(size)]

    def get_file(self, name: str) -> str:
        return f"{self.plan.paths.root}/data_fit/{name}"

    def list_outputs(self) -> dict[str, Any]:
        """The files of `apply_joint_model`."""
        outputs = [self.get_file(f"outputs/{name}.h5") for name in self.scored_samples]
        return {"reference": self.get_file("reference.h5"), "outputs": outputs}

    def describe_datasets(self) -> dict[str, Any]:
        """The fields of a `FitSpec`."""
        return {
            "samples": self.samples,
            "nominal_sample": self.nominal_sample,
            "regions": self.regions,
            "closure_sample": self.settings.closure_sample,
            "closure_fractions": self.settings.closure_fractions,
        }

    def get_final_model(self, tagger: str) -> str:
        """The model of a trained `tagger` that the scale factors apply to."""
        if tagger in self.plan.ensemble_taggers:
            return self.plan.paths.get_ensemble(tagger, self.nominal_sample)
        return self.plan.paths.get_model(tagger, self.nominal_sample, 0)

    def get_region_scores(self, tagger: str, region: str) -> str:
        if tagger in self.plan.external.taggers:
            return self.plan.external.get_scores(tagger, region, "all")
        return self.get_file(f"scores/{tagger}/{region}.h5")

    def list_scores(self) -> dict[tuple[str, str, str], str]:
        """The score files of the scale factors, by tagger, sample and split."""
        labelled = [(name, "test") for name in (*self.samples, *self.closure_samples)]
        labelled.append((self.nominal_sample, "validation"))
        # Only the matrix method and the topics need scores of data, and they need two regions.
        regions = self.regions if len(self.regions) > 1 else []
        files = {}
        for tagger in self.taggers:
            for sample, split in [*labelled, *((name, "all") for name in regions)]:
                if self.plan.explain_missing(tagger, sample):
                    continue
                files[tagger, sample, split] = (
                    self.get_region_scores(tagger, sample)
                    if split == "all"
                    else self.plan.list_final_scores(tagger, self.nominal_sample, sample, split)[0]
                )
        return files
