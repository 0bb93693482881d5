"""Whether a config allows an extrapolation, and which of its samples have a known optimum."""

from contextlib import suppress
from pathlib import Path

from jetgauge.config.sources import Sample
from jetgauge.evaluation.scaling import MIN_SIZE_COUNT
from jetgauge.io.files import PathLike
from jetgauge.studies.plan import Plan

RATIO_COLUMN = "log_likelihood_ratio"


def has_extrapolation(plan: Plan) -> bool:
    """Its test leaves out the full size, so the smaller sizes must suffice for a fit."""
    return len(plan.smaller) >= MIN_SIZE_COUNT


def list_solvable_samples(plan: Plan) -> list[str]:
    samples = plan.samples if plan.taggers else []
    return [name for name in samples if _has_ratio_column(plan.config.samples[name])]


def list_distance_scores(plan: Plan) -> list[str]:
    """The scores of each solvable sample's own models, in order of training size."""
    paths = []
    for sample in list_solvable_samples(plan):
        designs = [design for design in plan.smaller + plan.singles if design.train == sample]
        paths += plan.list_scores(designs, [sample])
    return paths


def _has_ratio_column(sample: Sample) -> bool:
    if sample.column_mapping:
        return RATIO_COLUMN in sample.column_mapping.jets
    if sample.request:
        return sample.generator == "shower"
    return bool(sample.inputs) and all(_is_store_with_ratio(x.path) for x in sample.inputs)


def _is_store_with_ratio(path: PathLike) -> bool:
    if Path(path).suffix in (".h5", ".hdf5"):
        import h5py  # Few configs need it while the workflow is parsed.

        with suppress(OSError, KeyError), h5py.File(path) as file:  # The reader reports a bad file.
            return f"jet_columns/{RATIO_COLUMN}" in file
    return False
