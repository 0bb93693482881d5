"""The domain of a sample: its constituent threshold, its range, and whether its classes agree."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.cells import compute_relative_angles
from jetgauge.jets.container import Jets
from jetgauge.jets.streaming import AnyJets

# A distribution ends in a cut if this many values lie within this fraction of its extreme.
EDGE_VALUES, PT_EDGE_WIDTH, ACCEPTANCE_EDGE_WIDTH = 10, 0.1, 0.05
MIN_MISMATCHED_JETS, MIN_MISMATCHED_FRACTION = 10, 0.05  # of a class, beyond the other's cut
PRECISION_VALUES = 20_000  # at most so many particles of each class are compared
# A model's range is that of its training jets, widened by (factor, offset).
RANGE_MARGINS = {"pT": (1.25, 0.0), "|rapidity|": (1.0, 0.5), "multiplicity": (2.0, 5.0)}
Ranges = Mapping[str, Sequence[float]]


def find_pt_threshold(jets: Jets) -> float:
    """The pT in GeV below which the constituents were removed, or 0 if there is no such cut."""
    pt = np.delete(jets.pt, jets.offsets[:-1])  # The leading particles show the jets' own cut.
    if jets.grid or not len(pt):
        return 0.0
    lowest = float(pt.min())
    edge_count = np.count_nonzero(pt < (1 + PT_EDGE_WIDTH) * lowest)
    if edge_count < EDGE_VALUES:
        return 0.0
    # The cut is within a few typical spacings of the lowest value. Take the roundest such number.
    tolerance = 8 * PT_EDGE_WIDTH * lowest / edge_count
    first_digit = -math.floor(math.log10(lowest))
    for digits in range(first_digit, first_digit + 6):
        if lowest - (rounded := math.floor(lowest * 10**digits) / 10**digits) <= tolerance:
            return min(rounded, lowest)
    return lowest


def apply_pt_threshold(jets: Jets, min_pt: float) -> Jets:
    """Drop the particles below `min_pt`, except each jet's hardest, so that no jet is lost."""
    keep_mask = jets.pt >= min_pt
    keep_mask[jets.offsets[:-1]] = True
    return jets.select_particles(keep_mask)


def compute_range_variables(jets: Jets) -> dict[str, np.ndarray]:
    """The (J,) scalar sum of pT, pT-weighted |rapidity| and multiplicity."""
    pt, moment = map(jets.sum_particles, (jets.pt, jets.pt * jets.rapidity))
    return {"pT": pt, "|rapidity|": np.abs(moment / pt), "multiplicity": jets.counts}


def find_out_of_range(jets: Jets, ranges: Ranges) -> np.ndarray:
    """The (J,) mask of jets far outside `ranges`. It is an error if most jets are.

    Jets with a weight of 0, such as those outside the classes' shared spectrum, are only marked.
    """
    is_used = jets.weight != 0
    variables, mask = compute_range_variables(jets), np.zeros(len(jets), bool)
    for name, (low, high) in ranges.items():
        (factor, offset), values = RANGE_MARGINS[name], variables[name]
        is_outside = (values < low / factor - offset) | (values > high * factor + offset)
        if 2 * is_outside[is_used].sum() > is_used.sum():
            advice = "check that momenta are in GeV, or " * (name == "pT")
            raise JetgaugeError(
                f"{is_outside.sum()} of {len(jets)} jets are outside the model's range: their "
                f"median {name} is {np.median(values[is_outside]):.4g}, and it was trained on "
                f"{low:.4g} to {high:.4g}; {advice}train or fine-tune a model on such jets"
            )
        mask |= is_outside
    return mask


def check_same_particle_ids(first: AnyJets, second: AnyJets) -> None:
    """A network trained on both samples would otherwise ignore the ids of one."""
    if first.has_particle_ids != second.has_particle_ids:
        position = "second" if first.has_particle_ids else "first"
        raise JetgaugeError(
            f"the {position} sample has no particle ids, and the other has; "
            "give ids for both samples or for neither"
        )


def check_class_domains(jets: Jets) -> None:
    """Raise if the labels differ in a cut or in rounding, which a network would learn."""
    if jets.grid:
        return
    jets = jets[np.unique(jets.id, return_index=True)[1]]  # Repeated jets would look like rounding.
    classes = [jets[jets.label == label] for label in (0, 1)]
    if not all(map(len, classes)):
        return
    for label in (0, 1):
        for check in (_check_threshold, _check_acceptance, _check_precision):
            check(classes[label], classes[1 - label], label)


def _is_mismatch(is_beyond: np.ndarray) -> bool:
    return is_beyond.sum() >= max(MIN_MISMATCHED_JETS, MIN_MISMATCHED_FRACTION * len(is_beyond))


def _check_threshold(jets: Jets, other: Jets, label: int) -> None:
    threshold = find_pt_threshold(jets)
    softest = np.minimum.reduceat(other.pt, other.offsets[:-1])
    if _is_mismatch(softest < 0.95 * threshold):
        raise JetgaugeError(
            f"the classes have different constituent thresholds: {threshold:g} GeV for label "
            f"{label}, and {find_pt_threshold(other) or other.pt.min():.3g} GeV for label "
            f"{1 - label}; set min_pt: {threshold:g} in the config, or convert with --min-pt"
        )


def _compute_acceptance_variables(jets: Jets) -> dict[str, np.ndarray]:
    distances = np.hypot(*compute_relative_angles(jets))
    return {
        "jet |rapidity|": compute_range_variables(jets)["|rapidity|"],
        "constituent distance from the axis": np.maximum.reduceat(distances, jets.offsets[:-1]),
    }


def _check_acceptance(jets: Jets, other: Jets, label: int) -> None:
    other_variables = _compute_acceptance_variables(other)
    for name, values in _compute_acceptance_variables(jets).items():
        cut, other_values = values.max(), other_variables[name]
        is_cut = np.count_nonzero(values > (1 - ACCEPTANCE_EDGE_WIDTH) * cut) >= EDGE_VALUES
        if cut > 1e-6 and is_cut and _is_mismatch(other_values > 1.1 * cut):
            raise JetgaugeError(
                f"the classes have different acceptances: the {name} ends at {cut:.3g} for label "
                f"{label}, and at {other_values.max():.3g} for label {1 - label}; "
                f"cut both classes at {cut:.3g}"
            )


def _check_precision(jets: Jets, other: Jets, label: int) -> None:
    size = min(len(jets.pt), len(other.pt), PRECISION_VALUES)
    for name in ("pt", "rapidity", "phi"):
        # In float32, since a network does not see a finer difference.
        repeats, other_repeats = (
            size - len(np.unique(getattr(x, name)[:size].astype(np.float32))) for x in (jets, other)
        )
        if repeats > max(30, 0.02 * size, 10 * other_repeats):
            raise JetgaugeError(
                f"the classes have different numerical precision: {repeats / size:.0%} of the "
                f"constituents' {name} values repeat for label {label}, and "
                f"{other_repeats / size:.0%} for label {1 - label}; round both classes alike"
            )
