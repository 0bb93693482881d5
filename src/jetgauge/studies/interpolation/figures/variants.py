"""The `variants` of the interpolation study's figures, and the values of r that they show."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from jetgauge.plotting.specs import Variants

if TYPE_CHECKING:
    from jetgauge.studies.interpolation.plan import InterpolationPlan


def has_conditional(study: InterpolationPlan) -> bool:
    """Whether the default run has the conditional taggers and their reweighters."""
    return "conditional" in study.methods


def build_pair_variants(study: InterpolationPlan) -> Variants:
    return {pair: {"pair": pair} for pair in study.pair_names}


def build_tested_variants(study: InterpolationPlan) -> Variants:
    """Each pair, tested on the calibration sample or else on the pair's target."""
    return {
        pair.name: {"pair": pair.name, "test": study.settings.calibration or pair.targets[0]}
        for pair in study.pairs
    }


def build_onward_variants(study: InterpolationPlan, **arguments: str) -> Variants:
    """Each pair, with the values of r from which it is reweighted onward, and `arguments`."""
    starts = list(study.settings.onward)
    return {pair: {"pair": pair, "starts": starts, **arguments} for pair in study.pair_names}


def select_displayed_r(grid: Iterable[float]) -> list[float]:
    """The values in `grid` nearest to 0, 0.5 and 1, for a figure that has no room for all."""
    values = list(grid)
    return sorted({min(values, key=lambda r: abs(r - target)) for target in (0, 0.5, 1)})
