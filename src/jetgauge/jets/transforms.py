"""Derived samples: the same jets, with their particles or weights varied.

A particle's random numbers follow from its jet's id and its rank in pT, so they do not depend on
chunks, files or the order of the jets.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.build import build_jets
from jetgauge.jets.container import UNMATCHED_WEIGHT, Jets, ParticleType
from jetgauge.jets.hashing import compute_splitmix64, hash_to_uniform
from jetgauge.jets.inputs import Variation, convert_weight_name
from jetgauge.jets.spectra import get_spectrum_factor, restore_event_weights
from jetgauge.jets.totals import compute_total_kinematics

# The jet columns that follow a variation of the particles, and the quantity that each one holds.
KINEMATIC_COLUMNS = {prefix + x: x for x in ("pt", "energy", "mass") for prefix in ("", "jet_")}
MIN_RELATIVE_MASS = 1e-6  # to a jet's energy; a smaller mass is a rounding error


def apply_variation(jets: Jets, variation: Variation) -> Jets:
    """Return the varied `jets`, with their ids, splits and columns. Emptied jets are dropped."""
    is_varied = np.ones(len(jets), bool)
    if variation.varied_class:
        if not jets.has_labels:
            raise JetgaugeError("has no labels, which varied_class needs")
        is_varied = jets.label == (variation.varied_class == "signal")
    if variation.weight_column:
        jets = _replace_weights(jets, variation.weight_column, is_varied)
    if not variation.changes_particles:
        return jets
    if not jets.has_particles:
        raise JetgaugeError("has no particles, so only weight_column can vary it")
    return _vary_particles(jets, variation, np.repeat(is_varied, jets.counts))


def _replace_weights(jets: Jets, name: str, jet_mask: np.ndarray) -> Jets:
    if name not in jets.jet_columns and convert_weight_name(name) in jets.jet_columns:
        name = convert_weight_name(name)
    weight = np.where(jet_mask, jets.get_jet_column(name), restore_event_weights(jets).weight)
    if not (is_finite := np.isfinite(weight)).all():
        raise JetgaugeError(f"weight_column {name!r} holds {weight[~is_finite][0]}")
    if UNMATCHED_WEIGHT in jets.jet_columns:
        jets = jets.add_jet_columns(**{UNMATCHED_WEIGHT: weight})
    # Matching the spectra anew would absorb a part of the variation.
    return replace(jets, weight=weight * get_spectrum_factor(jets))


def _vary_particles(jets: Jets, variation: Variation, is_varied: np.ndarray) -> Jets:
    """Add fake tracks, smear, and drop particles, in that order, within the (P,) `is_varied`."""
    jet_index = np.repeat(np.arange(len(jets)), jets.counts)
    rank = np.arange(len(jets.pt)) - jets.offsets[jet_index]
    keys = compute_splitmix64(jets.id)[jet_index] + rank.astype(np.uint64)

    def draw_uniform(purpose: str) -> np.ndarray:
        return hash_to_uniform(keys, variation.seed, purpose)

    def draw_normal(purpose: str, width: float) -> np.ndarray | float:
        return width and width * is_varied * ndtri(draw_uniform(purpose) + 2.0**-54)

    is_track = np.zeros(len(jets.pt), bool)
    if variation.track_loss or variation.fake_track_rate:
        is_track = _find_tracks(jets) & is_varied
    # A fake track is a copy of the particle before it, with random numbers of its own.
    has_fake = is_track & (draw_uniform("fake") < variation.fake_track_rate)
    source = np.repeat(np.arange(len(jets.pt)), 1 + has_fake)
    is_fake = np.diff(source, prepend=-1) == 0
    keys, is_varied = np.where(is_fake, ~keys[source], keys[source]), is_varied[source]
    position, particle_type = (jets.rapidity + 1j * jets.phi)[source], jets.kind[source]
    if is_fake.any():
        offset = _compute_axis_offsets(jets, jet_index)[source[is_fake]]
        position[is_fake] += offset * (np.exp(2j * np.pi * draw_uniform("azimuth")[is_fake]) - 1)
        is_typed = particle_type != ParticleType.UNKNOWN
        particle_type[is_fake & is_typed] = ParticleType.CHARGED_HADRON

    factor = np.where(is_varied, variation.momentum_scale, 1.0)
    factor *= np.exp(draw_normal("pt", variation.momentum_resolution))
    pt = jets.pt[source] * factor
    is_lost = (draw_uniform("loss") < variation.particle_loss) | (pt < variation.min_pt)
    is_lost |= is_track[source] & (draw_uniform("track loss") < variation.track_loss)
    is_kept = ~(is_lost & is_varied)

    columns = {name: values[source] for name, values in jets.particle_columns.items()}
    if "mass" in columns:
        columns["mass"] = columns["mass"] * factor
    counts = np.bincount(jet_index[source[is_kept]], minlength=len(jets))
    is_filled = counts > 0
    varied = build_jets(
        counts[is_filled],
        pt[is_kept],
        (position.real + draw_normal("rapidity", variation.position_resolution))[is_kept],
        (position.imag + draw_normal("phi", variation.position_resolution))[is_kept],
        (particle_type[is_kept], jets.charge[source[is_kept]]),
        jets.label[is_filled],
        jets.weight[is_filled],
        particle_columns={name: values[is_kept] for name, values in columns.items()},
    )
    jet_columns = {name: values[is_filled] for name, values in jets.jet_columns.items()}
    if names := [name for name in jet_columns if name in KINEMATIC_COLUMNS]:
        ratios = _compute_kinematic_ratios(varied, jets[is_filled])
        jet_columns |= {name: jet_columns[name] * ratios[KINEMATIC_COLUMNS[name]] for name in names}
    return replace(varied, id=jets.id[is_filled], jet_columns=jet_columns, classes=jets.classes)


def _compute_kinematic_ratios(varied: Jets, nominal: Jets) -> dict[str, np.ndarray]:
    """The (J,) factors by which the summed particles change. A massless jet has that of its pT."""
    after, before = map(compute_total_kinematics, (varied, nominal))
    ratios = {name: after[name] / before[name] for name in ("pt", "energy")}
    has_mass = before["mass"] > MIN_RELATIVE_MASS * before["energy"]
    mass_ratio = np.divide(after["mass"], before["mass"], out=ratios["pt"].copy(), where=has_mass)
    return ratios | {"mass": mass_ratio}


def _find_tracks(jets: Jets) -> np.ndarray:
    """Return a (P,) mask of the charged particles."""
    if jets.has_particle_ids:
        return jets.charge != 0
    if "charge" not in jets.particle_columns:
        raise JetgaugeError(
            "has no particle ids or charges, which track_loss and fake_track_rate need; "
            "particle_loss needs neither"
        )
    return jets.particle_columns["charge"] != 0


def _compute_axis_offsets(jets: Jets, jet_index: np.ndarray) -> np.ndarray:
    """Return (P,) delta y + i delta phi from each jet's pT-weighted centre."""
    leading_phi = jets.phi[jets.offsets[jet_index]]
    position = jets.rapidity + 1j * ((jets.phi - leading_phi + np.pi) % (2 * np.pi) - np.pi)
    moment, total = map(jets.sum_particles, (jets.pt * position, jets.pt))
    return position - (moment / total)[jet_index]
