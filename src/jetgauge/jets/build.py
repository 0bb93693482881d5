"""Construction of Jets from external arrays: validation, sorting and id assignment."""

from collections.abc import Mapping

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.compilation import compile_kernel
from jetgauge.jets.container import PARTICLE_FIELDS, UNLABELLED, Jets, ParticleType, compute_offsets
from jetgauge.jets.hashing import compute_splitmix64

MAX_MULTIPLICITY = 10_000
MAX_PT = 50_000.0  # GeV: half the energy of the largest collider planned
MAX_RAPIDITY = 20.0  # above any beam rapidity; a larger value is a momentum in the wrong column


_compute_splitmix64 = compile_kernel(compute_splitmix64)


def build_jets(
    counts: np.ndarray,
    pt: np.ndarray,
    rapidity: np.ndarray,
    phi: np.ndarray,
    types: tuple[np.ndarray, np.ndarray] | None,
    label: np.ndarray,
    weight: np.ndarray | None = None,
    first_jet: int = 0,
    particle_columns: Mapping[str, np.ndarray] | None = None,
) -> Jets:
    """Build Jets from (J,) counts, labels and weights, and unsorted (P,) particle arrays.

    `types` holds each particle's ParticleType and charge. Jet indices in error messages start at
    `first_jet`, for readers that work in chunks.
    """
    offsets = compute_offsets(counts)
    pt, rapidity, phi = (np.require(x, np.float64, ["C", "W"]) for x in (pt, rapidity, phi))
    _reject_jets(counts == 0, "no particles", counts, first_jet)
    template = f"{{}} particles (limit: {MAX_MULTIPLICITY})"
    _reject_jets(counts > MAX_MULTIPLICITY, template, counts, first_jet)
    label, weight = _validate_jet_fields(label, weight, first_jet)
    _validate_pt(pt, "a particle with pT", first_jet, offsets)
    for name, angle in (("rapidity", rapidity), ("phi", phi)):
        if not -MAX_RAPIDITY <= angle.min(initial=0) <= angle.max(initial=0) <= MAX_RAPIDITY:
            template = f"a particle with {name} {{:g}}; expected pT, rapidity and phi in radians"
            _reject_jets(~(np.abs(angle) <= MAX_RAPIDITY), template, angle, first_jet, offsets)

    unknown_types = np.full(len(pt), ParticleType.UNKNOWN, np.int8), np.zeros(len(pt), np.int8)
    fields = [pt, rapidity, phi, *map(np.ascontiguousarray, types or unknown_types)]
    columns = {name: np.asarray(x, np.float32) for name, x in (particle_columns or {}).items()}
    if not _is_strictly_sorted(offsets, pt):
        order = _argsort_particles(offsets, *fields)
        fields = [values[order] for values in fields]
        columns = {name: values[order] for name, values in columns.items()}
    ids = _compute_jet_ids(offsets, pt, rapidity)
    return Jets(offsets, *fields, label, weight, ids, particle_columns=columns)  # type: ignore


def build_jets_without_particles(
    jet_columns: Mapping[str, np.ndarray],
    label: np.ndarray,
    weight: np.ndarray | None,
    first_jet: int,
) -> Jets:
    """Build Jets from (J,) float64 columns that include `pt`. An id is a hash of those."""
    label, weight = _validate_jet_fields(label, weight, first_jet)
    _validate_pt(jet_columns["pt"], "pT", first_jet)
    ids = np.zeros(len(label), np.uint64)
    for name in sorted(jet_columns):
        ids = compute_splitmix64(ids ^ jet_columns[name].view(np.uint64))
    fields = {name: np.zeros(0, dtype) for name, dtype in PARTICLE_FIELDS.items()}
    fields |= {"label": label, "weight": weight, "id": ids}
    return Jets(np.zeros(len(label) + 1, np.int64), **fields, jet_columns=jet_columns)  # type: ignore


def _reject_jets(
    is_invalid: np.ndarray,
    template: str,
    values: np.ndarray,
    first_jet: int,
    offsets: np.ndarray | None = None,
) -> None:
    """With `offsets`, the mask and the values are those of the particles."""
    if is_invalid.any():
        index = int(is_invalid.argmax())
        jet = index if offsets is None else np.searchsorted(offsets, index, "right") - 1
        raise JetgaugeError(f"jet {first_jet + jet} has " + template.format(values[index]))


def _validate_jet_fields(
    label: np.ndarray, weight: np.ndarray | None, first_jet: int
) -> tuple[np.ndarray, np.ndarray]:
    weight = np.ones(len(label)) if weight is None else np.asarray(weight, np.float64)
    if not (label == UNLABELLED).all():
        _reject_jets((label != 0) & (label != 1), "label {}; labels are 0 or 1", label, first_jet)
    _reject_jets(~np.isfinite(weight), "weight {}; weights must be finite", weight, first_jet)
    return label.astype(np.int8), weight


def _validate_pt(
    pt: np.ndarray, subject: str, first_jet: int, offsets: np.ndarray | None = None
) -> None:
    if not 0 < pt.min(initial=1) <= pt.max(initial=1) <= MAX_PT:
        _reject_jets(~(np.isfinite(pt) & (pt > 0)), subject + " {:g}", pt, first_jet, offsets)
        template = subject + " {:g}; expected GeV, not MeV. Set momentum_unit in a column mapping"
        _reject_jets(pt > MAX_PT, template, pt, first_jet, offsets)


@compile_kernel
def _compute_jet_ids(offsets: np.ndarray, pt: np.ndarray, rapidity: np.ndarray) -> np.ndarray:
    """Return (J,) hashes of the constituents' pT and rapidity. Their values must never change.

    An id is invariant under reordering, rounding to float32 and the convention for phi.
    """
    hashes = np.empty(len(pt), np.uint64)
    for i in range(len(pt)):
        pt_bits = np.uint64(np.float32(pt[i]).view(np.uint32))
        without_negative_zero = np.float32(np.float32(rapidity[i]) + np.float32(0))
        rapidity_bits = np.uint64(without_negative_zero.view(np.uint32))
        hashes[i] = _compute_splitmix64(pt_bits << np.uint64(32) | rapidity_bits)
    ids = np.zeros(len(offsets) - 1, np.uint64)
    for jet in range(len(ids)):
        ids[jet] = hashes[offsets[jet] : offsets[jet + 1]].sum()
    return ids


@compile_kernel
def _is_strictly_sorted(offsets: np.ndarray, pt: np.ndarray) -> bool:
    for jet in range(len(offsets) - 1):
        for i in range(offsets[jet] + 1, offsets[jet + 1]):
            if pt[i] >= pt[i - 1]:
                return False
    return True


@compile_kernel
def _argsort_particles(
    offsets: np.ndarray,
    pt: np.ndarray,
    rapidity: np.ndarray,
    phi: np.ndarray,
    particle_type: np.ndarray,
    charge: np.ndarray,
) -> np.ndarray:
    """Return the (P,) permutation that sorts each jet by descending pT, by insertion sort.

    All other fields break ties, so the result is independent of the input order.
    """
    order = np.arange(len(pt))
    for jet in range(len(offsets) - 1):
        for i in range(offsets[jet] + 1, offsets[jet + 1]):
            key = (-pt[i], rapidity[i], phi[i], particle_type[i], charge[i])
            insert_index = i
            while insert_index > offsets[jet]:
                j = order[insert_index - 1]
                if (-pt[j], rapidity[j], phi[j], particle_type[j], charge[j]) <= key:
                    break
                order[insert_index] = j
                insert_index -= 1
            order[insert_index] = i
    return order
