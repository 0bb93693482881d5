"""The code and the libraries that each stage's results depend on.

A test checks that a stage's `sources` import no module and no library that it does not list.
"""

import platform
from dataclasses import dataclass
from pathlib import Path

from jetgauge.pipeline.digests import compute_digest, compute_source_digest, get_version

PACKAGE_DIRECTORY = Path(__file__).parents[1]


@dataclass(frozen=True)
class Stage:
    name: str
    sources: tuple[str, ...]  # glob patterns of packages and modules that its jobs import
    libraries: tuple[str, ...]  # distribution names
    workflow_files: tuple[str, ...]  # glob patterns of its rules and scripts
    plans: tuple[str, ...] = ()  # the modules that choose its jobs' inputs
    covers_config: bool = False  # Its jobs aggregate results, whose list follows from any key.

    def extend(
        self,
        name: str,
        sources: tuple[str, ...],
        workflow_files: tuple[str, ...],
        libraries: tuple[str, ...] = (),
        plans: tuple[str, ...] = (),
    ) -> Stage:
        """A stage with further sources, libraries and plans, and rules of its own."""
        return Stage(
            name,
            self.sources + sources,
            self.libraries + libraries,
            workflow_files,
            self.plans + plans,
            self.covers_config,
        )

    def list_sources(self) -> list[Path]:
        matches = (path for pattern in self.sources for path in PACKAGE_DIRECTORY.glob(pattern))
        files = (
            file
            for path in matches
            for file in (path, *path.rglob("*.py"), *path.glob("*.css"), *path.glob("*.jinja"))
        )
        return sorted({file for file in files if file.is_file()})

    def list_code_files(self, workflow_directory: Path) -> list[Path]:
        patterns = ("rules/common.smk", *self.workflow_files)
        rules = sorted({path for pattern in patterns for path in workflow_directory.glob(pattern)})
        return [*self.list_sources(), *(PACKAGE_DIRECTORY / plan for plan in self.plans), *rules]

    def compute_code_digest(self, workflow_directory: Path) -> str:
        """It does not depend on where the package is installed."""
        files = self.list_code_files(workflow_directory)
        return compute_digest([(path.name, compute_source_digest(path)) for path in files])

    def get_versions(self) -> dict[str, str | None]:
        python = ".".join(platform.python_version_tuple()[:2])
        return {"python": python} | {name: get_version(name) for name in self.libraries}


_JETS = Stage(
    "jets",
    (
        "io",
        "settings.py",
        "jets",
        *(f"evaluation/{x}.py" for x in ("__init__", "spectra", "weights")),
    ),
    (
        *("numpy", "pandas", "h5py", "hdf5plugin", "numba", "llvmlite"),
        *("awkward", "fastjet", "particle", "pyarrow", "pyhepmc", "pyyaml", "scipy", "uproot"),
    ),
    (),
    ("results/paths.py",),
)
GENERATION = _JETS.extend(
    "generation",
    ("generators", "studies/generation.py"),
    ("rules/generation.smk", "scripts/generation.py"),
    libraries=("pythia8mc",),  # Herwig takes its PDF from it too.
    plans=("studies/sources.py",),
)
SAMPLES = _JETS.extend(
    "samples",
    ("studies/samples.py",),
    ("rules/samples.smk", "scripts/samples.py"),
    plans=("studies/sources.py",),
)
_NETWORKS = _JETS.extend(
    "networks",
    ("evaluation", "taggers", "surrogates", "training", "studies/training.py"),
    (),
    libraries=("torch", "triton", "pytorch-optimizer", "onnxruntime"),
    plans=("studies/plan.py",),
)
TRAINING = _NETWORKS.extend(
    "training", ("studies/uncertainty/methods",), ("rules/training.smk", "scripts/training.py")
)
INTERPOLATION = _NETWORKS.extend(
    "interpolation",
    (
        *("studies/interpolation/methods", "studies/interpolation/mixtures.py"),
        *("studies/interpolation/reweighters.py", "config/interpolation_paths.py"),
        *("studies/interpolation/fit_inputs.py", "results/joint_outputs.py"),
        "results/observables.py",
    ),
    (
        *("rules/interpolation.smk", "rules/data_fit.smk"),
        *("scripts/training.py", "scripts/interpolation.py"),
    ),
    plans=("studies/interpolation/plan.py", "studies/interpolation/fit_plan.py"),
)
LIMIT = _NETWORKS.extend(
    "limit",
    ("studies/limit/methods", "studies/limit/jobs", "studies/limit/views.py"),
    ("rules/limit.smk", "scripts/training.py", "scripts/limit.py"),
    plans=("studies/limit/plan.py",),
)
SCORING = _NETWORKS.extend(
    "scoring",
    ("studies/scoring.py", "studies/importance.py"),
    ("rules/scoring.smk", "scripts/scoring.py"),
)
EXTERNAL = _JETS.extend(
    "external",
    ("taggers/external", "studies/uncertainty/external_scores.py"),
    ("rules/external.smk", "scripts/external.py"),
    libraries=("onnxruntime",),
    plans=("studies/external.py",),
)
PUBLISHED = _NETWORKS.extend(
    "published",
    ("studies/uncertainty/external_scores.py", "studies/uncertainty/published_scores.py"),
    EXTERNAL.workflow_files,
    plans=("studies/external.py",),
)
CHECKPOINTS = _NETWORKS.extend(
    "checkpoints", ("studies/checkpoints.py",), ("rules/checkpoints.smk", "scripts/checkpoints.py")
)
TABLES = Stage(
    "tables",
    (
        *_JETS.sources,
        *("evaluation", "config/interpolation_paths.py", "report/claims.py"),
        *("results/[!s]*.py", "results/s[!t]*.py"),  # No job imports study.py, which loads models.
        *("studies/estimates.py", "studies/verdicts.py", "studies/*/tables", "studies/*/claims.py"),
        *("studies/interpolation/evidence.py", "studies/limit/views.py"),
    ),
    (*_JETS.libraries, "correctionlib", "pylatexenc"),
    ("rules/*.smk", "scripts/tables.py"),
    (
        "studies/plan.py",
        "studies/external.py",
        "studies/interpolation/plan.py",
        "studies/interpolation/fit_plan.py",
        "studies/limit/plan.py",
    ),
    covers_config=True,
)
# No result depends on a figure, so this stage can afford to list nearly everything.
FIGURES = TABLES.extend(
    "figures",
    ("generators", "taggers", "surrogates", "training", "config", "plotting", "studies", "report"),
    ("rules/*.smk", "scripts/figures.py", "scripts/report.py"),
    libraries=(
        *("matplotlib", "mplhep", "contourpy", "seaborn", "jinja2", "sciform"),
        *(*_NETWORKS.libraries, "pythia8mc"),
    ),
)
STAGES = {
    stage.name: stage
    for stage in (
        GENERATION,
        SAMPLES,
        CHECKPOINTS,
        TRAINING,
        INTERPOLATION,
        LIMIT,
        SCORING,
        EXTERNAL,
        PUBLISHED,
        TABLES,
        FIGURES,
    )
}
