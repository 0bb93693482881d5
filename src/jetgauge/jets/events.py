"""Jets from events: anti-kT clustering of the visible final state, and leading-jet cuts."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import awkward as ak
import fastjet
import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.build import build_jets
from jetgauge.jets.container import Jets, compute_offsets
from jetgauge.jets.event_numbers import add_event_numbers
from jetgauge.jets.inputs import Cuts
from jetgauge.jets.momenta import (
    convert_to_polar,
    convert_valid_momenta,
    describe_unphysical_momentum,
    find_unphysical_momenta,
)
from jetgauge.jets.particles import find_invisible_particles, identify_particles


@dataclass(frozen=True, eq=False)
class Events:
    """The final states of E events, with P particles in total."""

    counts: np.ndarray  # (E,)
    momenta: np.ndarray  # (P, 4) px, py, pz and E in GeV
    pdg_id: np.ndarray  # (P,)
    weight: np.ndarray  # (E,)
    # (E, resonances, products, 4). A jet must contain all the products of one resonance.
    decays: np.ndarray | None = None
    # (E,) generated events that each one represents in the cut-flow, including vetoed ones.
    attempt_counts: np.ndarray | None = None
    number: np.ndarray | None = None  # (E,) as a file numbers its events
    jet_columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # (E,), such as weights


class CutFlow(dict[str, int]):
    """The number of events that remain after each cut."""

    def __str__(self) -> str:
        return ", ".join(f"{name}: {count}" for name, count in self.items())


def cluster_jets(
    counts: np.ndarray, momenta: np.ndarray, radius: float, min_pt: float = 0.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cluster (E,) `counts` and (P, 4) `momenta` into anti-kT jets above `min_pt`.

    Returns each jet's (J,) event index and (J, 4) momentum, and each particle's (P,) jet index,
    which is -1 outside all jets.
    """
    # Copy into contiguous arrays: fastjet has misread sliced and masked ones.
    columns = dict(zip(("px", "py", "pz", "E"), np.array(momenta.T, float, order="C"), strict=True))
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, radius)
    sequence = fastjet.ClusterSequence(ak.unflatten(ak.zip(columns), counts), definition)
    constituents = sequence.constituent_index(min_pt)
    event = np.repeat(np.arange(len(counts)), ak.to_numpy(ak.num(constituents)))
    multiplicities = ak.to_numpy(ak.flatten(ak.num(constituents, axis=2)))
    jet = np.repeat(np.arange(len(event)), multiplicities)
    index_in_event = ak.to_numpy(ak.flatten(constituents, axis=None))
    particle = index_in_event + compute_offsets(counts)[event[jet]]
    jet_index = np.full(len(momenta), -1)
    jet_index[particle] = jet
    sums = [np.bincount(jet, values[particle], len(event)) for values in columns.values()]
    return event, np.column_stack(sums), jet_index


def check_momenta(events: Events, first_event: int) -> None:
    """Raise for an impossible momentum. Event indices in the message start at `first_event`."""
    if (unphysical := find_unphysical_momenta(events.momenta)).any():
        index = unphysical.argmax()
        event = first_event + np.searchsorted(np.cumsum(events.counts), index, "right")
        description = describe_unphysical_momentum(events.momenta[index])
        raise JetgaugeError(f"event {event} has {description}")


def select_leading_jets(
    batches: Iterable[Events],
    cuts: Cuts,
    label: int,
    cut_flow: CutFlow,
    max_jets: int | None = None,
) -> Iterator[Jets]:
    """Yield each event's leading jet if it passes `cuts`, up to `max_jets` jets.

    Updates `cut_flow` in place. Yields one Jets object for each batch, which may be empty.
    """
    for events in batches:
        check_momenta(events, cut_flow.get("events", 0))
        event_index = np.repeat(np.arange(len(events.counts)), events.counts)
        is_visible = ~find_invisible_particles(events.pdg_id) & events.momenta[:, :2].any(axis=1)
        in_leading, axis = find_leading_jets(
            event_index, events.momenta, is_visible, len(events.counts), cuts.radius, cuts.pt[0]
        )
        cut_masks = _compute_cut_masks(axis, events.decays, cuts)
        passed = np.logical_and.accumulate(list(cut_masks.values()))
        if max_jets is not None:
            passed[:, np.searchsorted(np.cumsum(passed[-1]), max_jets) + 1 :] = False
        for name, passed_mask in zip(cut_masks, passed, strict=True):
            cut_flow[name] = cut_flow.get(name, 0) + int(passed_mask.sum())
        if events.attempt_counts is not None:
            cut_flow["events"] += int((events.attempt_counts[passed[0]] - 1).sum())
        event_mask, particle_mask = passed[-1], in_leading & passed[-1][event_index]
        counts = np.bincount(event_index[particle_mask], minlength=len(event_mask))[event_mask]
        first_jet = cut_flow[name] - len(counts)
        pt, rapidity, phi, mass = convert_valid_momenta(
            counts, list(events.momenta[particle_mask].T), first_jet
        )
        types = identify_particles(events.pdg_id[particle_mask])
        labels, weight = np.full(len(counts), label), events.weight[event_mask]
        jets = build_jets(
            counts, pt, rapidity, phi, types, labels, weight, first_jet, {"mass": mass}
        )
        jets = jets.add_jet_columns(**{x: w[event_mask] for x, w in events.jet_columns.items()})
        yield jets if events.number is None else add_event_numbers(jets, events.number[event_mask])
        if max_jets is not None and (max_jets := max_jets - event_mask.sum()) == 0:
            return


def find_leading_jets(
    event_index: np.ndarray,
    momenta: np.ndarray,
    visible: np.ndarray,
    event_count: int,
    radius: float,
    min_pt: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a (P,) mask of the particles in leading jets, and those jets' (E, 4) momenta.

    The momentum is NaN for an event with no jet above `min_pt`.
    """
    counts = np.bincount(event_index[visible], minlength=event_count)
    event, jets, jet_index = cluster_jets(counts, momenta[visible], radius, min_pt)
    order = np.lexsort((-np.hypot(jets[:, 0], jets[:, 1]), event))
    leading = order[np.unique(event[order], return_index=True)[1]]
    axis = np.full((event_count, 4), np.nan)
    axis[event[leading]] = jets[leading]
    in_leading = np.zeros(len(event_index), bool)
    in_leading[visible] = np.isin(jet_index, leading)
    return in_leading, axis


def _compute_cut_masks(
    axis: np.ndarray, decays: np.ndarray | None, cuts: Cuts
) -> dict[str, np.ndarray]:
    """Return an (E,) mask for each step of the cut-flow, from the (E, 4) leading jets."""
    pt, rapidity, phi = convert_to_polar(axis)
    cut_masks = {
        "events": np.ones(len(axis), bool),
        f"leading jet above {cuts.pt[0]:g} GeV": np.isfinite(pt),
        f"below {cuts.pt[1]:g} GeV": pt <= cuts.pt[1],
        f"|y| < {cuts.max_rapidity:g}": np.abs(rapidity) < cuts.max_rapidity,
    }
    if cuts.max_eta is not None:
        cut_masks[f"|eta| < {cuts.max_eta:g}"] = np.abs(np.arcsinh(axis[:, 2] / pt)) < cuts.max_eta
    if decays is not None:
        _, decay_rapidity, decay_phi = convert_to_polar(decays)  # each is (products, resonances, E)
        delta_phi = (decay_phi - phi + np.pi) % (2 * np.pi) - np.pi
        contained = np.hypot(decay_rapidity - rapidity, delta_phi) < cuts.radius
        cut_masks["contains the decay"] = contained.all(axis=0).any(axis=0)
    return cut_masks
