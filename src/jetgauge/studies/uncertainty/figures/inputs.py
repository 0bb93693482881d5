"""The `inputs` that several figures of the uncertainty study share."""

from typing import TYPE_CHECKING

from jetgauge.plotting.specs import FigureInputs, Variants

if TYPE_CHECKING:
    from jetgauge.studies.plan import Plan


def build_tagger_variants(plan: Plan) -> Variants:
    """A variant for each tagger that has scores on the nominal sample."""
    taggers = plan.config.taggers
    return {x: {"tagger": x} for x in taggers if not plan.explain_missing(x, plan.nominal_sample)}


def select_observables(plan: Plan) -> FigureInputs:
    return {"observables": plan.list_observables()}


def select_matrix_scores(plan: Plan) -> FigureInputs:
    """The primary tagger, trained on each sample and tested on each."""
    return {"scores": plan.list_scores(plan.singles, primary_only=True)}


def select_first_two_scores(plan: Plan) -> FigureInputs:
    """As `select_matrix_scores`, for the first two samples only."""
    return {"scores": plan.list_scores(plan.singles[:2], plan.samples[:2], primary_only=True)}
