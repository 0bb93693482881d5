"""Measure the bias of Pythia's jets from the default hard-parton window and the early veto.

The wide sample is a default sample plus slices of lower parton pT, each weighted by its
cross-section. The two have most jets in common, so their difference is far more precise than either
mean.
"""

import argparse
from dataclasses import replace
from itertools import pairwise

import numpy as np

from jetgauge import observables
from jetgauge.generators import pythia
from jetgauge.generators.request import Request
from jetgauge.generators.vetoes import EARLY_SCALE, RESONANCE_DECAY, VetoHooks
from jetgauge.jets.container import concatenate_jets
from jetgauge.jets.events import CutFlow, cluster_jets, select_leading_jets

DEFAULT_REQUEST = Request("pythia", settings=("Print:quiet = on",))
PARTON_PT_EDGES = (150, 250, DEFAULT_REQUEST.parton_pt)  # GeV
COLUMNS = ["pt", "n_pf", "w_pf"]


def estimate_cross_section(channel, min_pt, max_pt):
    settings = (
        *DEFAULT_REQUEST.settings,
        f"PhaseSpace:pTHatMax = {max_pt}",
        "PartonLevel:all = off",
    )
    request = replace(DEFAULT_REQUEST, settings=settings, min_parton_pt=min_pt)
    generator, _hooks = pythia.initialize_pythia(request, channel, seed=1)
    for _ in range(20_000):
        generator.next()
    return generator.infoPython().sigmaGen()


def generate_window(label, min_pt, max_pt, event_count):
    """Return the observables of the accepted jets, and each jet's cross-section weight."""
    channel, cut_flow = DEFAULT_REQUEST.channels[label], CutFlow(events=0)
    settings = (*DEFAULT_REQUEST.settings, f"PhaseSpace:pTHatMax = {max_pt}")
    request = replace(DEFAULT_REQUEST, settings=settings, min_parton_pt=min_pt)
    generator, hooks = pythia.initialize_pythia(
        request, channel, int(min_pt), VetoHooks(DEFAULT_REQUEST, channel)
    )

    def iterate_batches():
        while cut_flow["events"] < event_count:
            yield pythia.generate_batch(generator, hooks, channel)

    jets = concatenate_jets(
        select_leading_jets(iterate_batches(), request.jet_cuts, label, cut_flow)
    )
    print(
        f"{channel}, parton pT from {min_pt:g} GeV: {len(jets)} jets in {cut_flow['events']} events"
    )
    jet_weight = estimate_cross_section(channel, min_pt, max_pt) / cut_flow["events"]
    return observables(jets)[COLUMNS], np.full(len(jets), jet_weight)


def compare_windows(label, event_count):
    default_jets, default_weights = generate_window(
        label, DEFAULT_REQUEST.parton_pt, -1, event_count // 2
    )
    slices, weights = zip(
        *(generate_window(label, *limits, event_count) for limits in pairwise(PARTON_PT_EDGES)),
        strict=True,
    )
    fractions = np.concatenate(weights) / (default_weights.sum() + np.concatenate(weights).sum())
    shifts = (np.vstack(slices) - default_jets.mean().to_numpy()) * fractions[:, None]
    print(
        f"  the default window holds {1 - fractions.sum():.2%} +- {np.linalg.norm(fractions):.2%}"
    )
    for name, shift in zip(COLUMNS, shifts.T, strict=True):
        print(
            f"  {name}: mean {default_jets[name].mean():.5g} +- {default_jets[name].sem():.2g}, "
            f"wide minus default {shift.sum():+.2g} +- {np.linalg.norm(shift):.2g}"
        )


class BoundRecorder(VetoHooks):
    """Records the pT bounds that the vetoes would use, and vetoes no event on them."""

    def doVetoMPIStep(self, interactions, event):
        if interactions == 1:
            self.upper_bound = np.inf
        elif event.back().scale() < EARLY_SCALE:
            self.upper_bound = min(self.upper_bound, self.early_bounds.compute_upper_bound(event))
        return False

    def doVetoPT(self, position, event):
        if position != RESONANCE_DECAY:
            self.upper_bound = min(self.upper_bound, self.late_bounds.compute_upper_bound(event))
            self.lower_bound = self.late_bounds.compute_lower_bound(event)
        return False


def check_margins(process, channel, event_count):
    """Print the bound violations. One of 1 GeV loses a jet only within 1 GeV of a cut."""
    request = replace(DEFAULT_REQUEST, process=process, min_parton_pt=480)
    generator, hooks = pythia.initialize_pythia(
        request, channel, 1, BoundRecorder(request, channel)
    )
    excess = []
    for _ in range(event_count):
        event = pythia.generate_batch(generator, hooks, channel, 1)
        momenta = event.momenta[~np.isin(np.abs(event.pdg_id), (12, 14, 16))]
        jets = cluster_jets(np.array([len(momenta)]), momenta, request.jet_cuts.radius, 1)[1]
        pt = np.hypot(jets[:, 0], jets[:, 1]).max()
        excess.append([pt - hooks.upper_bound, hooks.lower_bound - pt])
    for side, values in zip(("above", "below"), np.maximum(excess, 0).T, strict=True):
        print(
            f"{channel}: {np.count_nonzero(values)} of {event_count} jets end {side} their bounds, "
            f"by at most {values.max():.0f} GeV; the mean over all is {values.mean():.3f} GeV"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=240_000, help="in each lower slice")
    args = parser.parse_args()
    for channel in ("quark", "gluon", "qcd"):
        check_margins("top_qcd" if channel == "qcd" else "quark_gluon", channel, args.events // 60)
    for label in (1, 0):
        compare_windows(label, args.events)
