"""Pythia vetoes of heavy-quark events, and of events whose leading jet cannot pass the cuts."""

import re
from math import inf

import pythia8mc

from jetgauge.generators.pythia_settings import parse_settings
from jetgauge.generators.request import DECAY_QUARK_COUNTS, Request

# Most of the generation time is spent below LATE_SCALE, where almost no charm is produced.
EARLY_SCALE, LATE_SCALE = 12.0, 1.5  # GeV
# For each scale: the distance by which a parton could still move into or out of the jet, and the
# possible pT change in GeV per unit of radius. `benchmarks/window.py` validates them.
LOOSE_TOLERANCE, TIGHT_TOLERANCE = (0.3, 100.0), (0.1, 20.0)
VALIDATED_RADII = (0.4, 0.8)
# Other settings could add a process or a decay that the loose margin does not allow for.
VETO_SAFE_SETTINGS = (
    r"(?i)\s*(\w+Shower|MultipartonInteractions|String\w+|ColourReconnection|Tune|Print):"
)
MAX_CONSECUTIVE_VETOES = 200  # so that cuts which no event passes still raise their error
HEAVY_QUARK_IDS = (4, 5)
RESONANCE_DECAY, ANTI_KT, VISIBLE, ANY_ETA = 5, -1, 2, 25.0  # Pythia's codes


class JetPtBounds:
    """Bounds on the final pT of the leading jet, computed from a partially showered event."""

    def __init__(self, radius: float, radius_margin: float, margin: float) -> None:
        self.margin = margin * max(radius, VALIDATED_RADII[0])
        self.wide_finder, self.narrow_finder = (
            pythia8mc.SlowJet(ANTI_KT, max(size, 0.01), 0.0, ANY_ETA, VISIBLE)
            for size in (radius + radius_margin, radius - radius_margin)
        )

    def compute_upper_bound(self, event: pythia8mc.Event) -> float:
        self.wide_finder.analyze(event)
        return (self.wide_finder.pT(0) if self.wide_finder.sizeJet() else 0.0) + self.margin

    def compute_lower_bound(self, event: pythia8mc.Event) -> float:
        self.narrow_finder.analyze(event)
        if not self.narrow_finder.sizeJet():
            return -inf
        # A heavy quark's decay may transfer any fraction of its pT to a neutrino.
        partons = (event[index] for index in self.narrow_finder.constituents(0))
        heavy_pt = sum(parton.pT() for parton in partons if parton.idAbs() in HEAVY_QUARK_IDS)
        return self.narrow_finder.pT(0) - self.margin - heavy_pt


class VetoHooks(pythia8mc.UserHooks):
    """Pythia user hooks that apply both vetoes, and count the attempts for the cut-flow."""

    def __init__(self, request: Request, channel: str) -> None:
        super().__init__()
        cuts, self.light_quarks_only = request.jet_cuts, channel == "quark"
        lines = [setting.line for setting in parse_settings(request.settings)]
        # A resonance decays after the veto, and a product may enter another jet.
        validated = channel not in DECAY_QUARK_COUNTS and cuts.radius <= VALIDATED_RADII[1]
        validated &= not request.delphes_card  # A detector changes the pT beyond the margins.
        self.active = validated and all(re.match(VETO_SAFE_SETTINGS, line) for line in lines)
        default_tune = all(re.match(r"(?i)\s*Print:", line) for line in lines)
        self.min_pt, self.max_pt = cuts.pt
        self.early_bounds = JetPtBounds(cuts.radius, *LOOSE_TOLERANCE)
        self.late_bounds = (
            JetPtBounds(cuts.radius, *TIGHT_TOLERANCE) if default_tune else self.early_bounds
        )
        self.consecutive_vetoes = 0
        self.attempt_counts: list[int] = []  # generated events for each accepted event

    def canVetoProcessLevel(self) -> bool:
        return self.light_quarks_only

    def doVetoProcessLevel(self, process: pythia8mc.Event) -> bool:
        return any(process[outgoing].idAbs() in HEAVY_QUARK_IDS for outgoing in (5, 6))

    # Pythia supports only one veto scale, so the first soft interactions provide the earlier one.
    def canVetoMPIStep(self) -> bool:
        return self.active

    def numberVetoMPIStep(self) -> int:
        return 3

    def doVetoMPIStep(self, interactions: int, event: pythia8mc.Event) -> bool:
        soft = interactions > 1 and event.back().scale() < EARLY_SCALE
        return soft and self._apply_veto(self.early_bounds.compute_upper_bound(event) < self.min_pt)

    def canVetoPT(self) -> bool:
        return self.active

    def scaleVetoPT(self) -> float:
        return LATE_SCALE

    def doVetoPT(self, position: int, event: pythia8mc.Event) -> bool:
        if position == RESONANCE_DECAY:  # Pythia's second call for the same event
            return False
        if self._apply_veto(
            self.late_bounds.compute_upper_bound(event) < self.min_pt
            or self.late_bounds.compute_lower_bound(event) > self.max_pt
        ):
            return True
        self.attempt_counts.append(self.consecutive_vetoes + 1)
        self.consecutive_vetoes = 0
        return False

    def _apply_veto(self, fails_cuts: bool) -> bool:
        vetoed = fails_cuts and self.consecutive_vetoes < MAX_CONSECUTIVE_VETOES
        self.consecutive_vetoes += vetoed
        return vetoed
