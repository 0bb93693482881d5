"""The networks' inputs in ONNX operators, from weaver's variables of the particles."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from jetgauge.export.nodes import Nodes
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.external.outputs import OWN_OUTPUTS
from jetgauge.taggers.external.preprocessing import InputGroup, Preprocessing, Scaling
from jetgauge.taggers.external.published import VARIABLE_SETS
from jetgauge.taggers.external.variables import (
    COMPONENTS,
    DISPLACEMENT_COLUMNS,
    FLOAT32_NOISE,
    TYPE_VARIABLES,
)

MIN_LENGTH = 512  # The jet's axis needs all particles, not only the `max_particles` hardest.
ID_VARIABLES = (*TYPE_VARIABLES, "part_charge")  # in the order of ID_FEATURES


class NetworkInputs(NamedTuple):
    """Names of tensors. The particles of a jet come first, in descending pT, and then padding."""

    features: str  # (J, P, F), not standardised
    mask: str  # (J, P)
    momenta: str | None = None  # (J, P, 4) E, px, py, pz in float64
    extra: str | None = None  # (J, P, E) the columns of `extra_features`, not standardised
    r: str | None = None  # (J, conditions)


def create_preprocessing(inputs: Inputs, variable_set: str | None) -> Preprocessing:
    """No variable is scaled, since the network does that itself."""
    names = [*ID_VARIABLES * (inputs.particle_ids and variable_set != "kin")]
    names += [x for x in VARIABLE_SETS.get(variable_set or "", ()) if x in DISPLACEMENT_COLUMNS]
    length = max(MIN_LENGTH, inputs.max_particles)
    groups = {
        "pf_vectors": ([f"part_{name}" for name in COMPONENTS], length),
        "pf_features": ([*dict.fromkeys([*names, *inputs.extra_features.particles])], length),
        "pf_mask": (["part_mask"], length),
        "jet_features": (list(inputs.extra_features.jets), 1),
    }
    return Preprocessing(
        {
            name: InputGroup(dict.fromkeys(variables, Scaling()), group_length)
            for name, (variables, group_length) in groups.items()
            if variables
        },
        OWN_OUTPUTS,
    )


class _Momenta:
    """(J, P) float64 components, of which padding and dropped particles have pT = 1 along x."""

    def __init__(self, op: Nodes, vectors: str, mask: str, is_massless: bool) -> None:
        self.op, self.mask = op, mask
        px, py, pz, energy = (op.Gather(vectors, index, axis=1) for index in range(4))
        self.px, self.py, self.pt = px, py, self.compute_norm(px, py)
        # A mass below the rounding error of float32 counts as 0.
        squared_energy, squared_pt = op.Mul(energy, energy), op.Mul(self.pt, self.pt)
        squared_mass = op.Sub(op.Sub(squared_energy, op.Mul(pz, pz)), squared_pt)
        has_mass = op.Greater(squared_mass, op.Mul(squared_energy, op.add_double(FLOAT32_NOISE)))
        squared_mass = op.Mul(squared_mass, op.Cast(has_mass, to=TensorProto.DOUBLE))
        transverse_mass = op.Sqrt(op.Add(squared_pt, squared_mass))
        if is_massless:  # at the same rapidity
            pz, transverse_mass = op.Div(op.Mul(pz, self.pt), transverse_mass), self.pt
        energy = self.compute_norm(transverse_mass, pz)
        self.pz, self.energy = pz, energy
        self.jet_px, self.jet_py, self.jet_pz, self.jet_energy = (
            op.ReduceSum(op.Mul(x, mask), [1]) for x in (px, py, pz, energy)
        )
        self.jet_pt = self.compute_norm(self.jet_px, self.jet_py)

    def compute_norm(self, x: str, y: str) -> str:
        return self.op.Sqrt(self.op.Add(self.op.Mul(x, x), self.op.Mul(y, y)))

    def compute_eta(self, pt: str, pz: str) -> str:
        op = self.op
        return op.Mul(
            op.Sign(pz), op.Log(op.Div(op.Add(op.Abs(pz), self.compute_norm(pt, pz)), pt))
        )

    def compute_variables(self, delta_y: str) -> list[str]:
        """In float32 and in the order of KINEMATIC_FEATURES."""
        op = self.op
        cross = op.Sub(op.Mul(self.jet_px, self.py), op.Mul(self.jet_py, self.px))
        dot = op.Add(op.Mul(self.jet_px, self.px), op.Mul(self.jet_py, self.py))
        # tan(phi / 2) = sin(phi) / (1 + cos(phi)). ONNX has no atan2, and no Atan in float64.
        denominator = op.Add(op.Mul(self.pt, self.jet_pt), dot)
        tangent = op.Div(cross, op.Max(denominator, op.add_double(1e-30)))
        delta_phi = op.Mul(op.Atan(op.Cast(tangent, to=TensorProto.FLOAT)), 2.0)
        logarithms = [
            op.Cast(op.Log(x), to=TensorProto.FLOAT)
            for value, total in ((self.pt, self.jet_pt), (self.energy, self.jet_energy))
            for x in (value, op.Div(value, total))
        ]
        delta_y = op.Cast(delta_y, to=TensorProto.FLOAT)
        return [delta_y, delta_phi, self.compute_norm(delta_y, delta_phi), *logarithms]

    def compute_standard_features(self) -> list[str]:
        op, energy, pz = self.op, self.jet_energy, self.jet_pz
        jet_y = op.Log(op.Sqrt(op.Div(op.Add(energy, pz), op.Sub(energy, pz))))
        return self.compute_variables(op.Sub(self.compute_eta(self.pt, self.pz), jet_y))

    def compute_weaver_variables(self) -> dict[str, str]:
        op, jet_eta = self.op, self.compute_eta(self.jet_pt, self.jet_pz)
        is_negative = op.Cast(op.Less(jet_eta, op.add_double(0)), to=TensorProto.DOUBLE)
        sign = op.Sub(op.add_double(1), op.Add(is_negative, is_negative))
        delta_eta = op.Mul(op.Sub(self.compute_eta(self.pt, self.pz), jet_eta), sign)
        names = ("deta", "dphi", "deltaR", "pt_log", "logptrel", "e_log", "logerel")
        values = self.compute_variables(delta_eta)
        return {f"part_{name}": x for name, x in zip(names, values, strict=True)}


def _select_particles(op: Nodes, min_pt: float) -> tuple[str, str]:
    """The (J, N) slots of the particles in descending pT, and the mask of those above `min_pt`."""
    px, py = (op.Gather("pf_vectors", index, axis=1) for index in (0, 1))
    is_real = op.Greater(op.Gather("pf_mask", 0, axis=1), 0.5)
    pt = op.Where(is_real, op.Sqrt(op.Add(op.Mul(px, px), op.Mul(py, py))), 0.0)
    length = op.Shape(pt, start=1)
    slots = op.Cast(op.Range(0, op.Squeeze(length), 1), to=TensorProto.FLOAT)
    # Particles of equal pT keep their order, whatever the rounding.
    key = op.Mul(pt, op.Sub(1.0, op.Mul(slots, FLOAT32_NOISE)))
    _, order = op.TopK(key, length, outputs=2)
    pt = op.GatherElements(pt, order, axis=1)
    is_kept = op.Greater(pt, min_pt * (1 - FLOAT32_NOISE))
    return order, op.Or(is_kept, op.Less(slots, 0.5))  # As in `apply_pt_threshold`.


def build_input_nodes(
    op: Nodes, inputs: Inputs, variable_set: str | None, min_pt: float, min_length: int
) -> NetworkInputs:
    """From the inputs of `create_preprocessing`. P is the largest multiplicity, or `min_length`.

    `variable_set` names the variables of a JetClass network, or is None for the standard features.
    """
    groups = create_preprocessing(inputs, variable_set).groups
    order, is_kept = _select_particles(op, min_pt)

    def sort_group(name: str, padding: list[float]) -> str:
        indices = op.Expand(op.Unsqueeze(order, [1]), op.Shape(name))
        values = op.GatherElements(name, indices, axis=2)
        return op.Where(op.Unsqueeze(is_kept, [1]), values, np.array(padding, float)[:, None])

    mask = op.Cast(is_kept, to=TensorProto.FLOAT)
    vectors = op.Cast(sort_group("pf_vectors", [1, 0, 0, 1]), to=TensorProto.DOUBLE)
    momenta = _Momenta(op, vectors, op.Cast(mask, to=TensorProto.DOUBLE), not variable_set)
    columns = {}
    if "pf_features" in groups:
        values = sort_group("pf_features", [0])
        names = groups["pf_features"].variables
        columns = {name: op.Gather(values, index, axis=1) for index, name in enumerate(names)}
    if variable_set:
        columns |= momenta.compute_weaver_variables()
        features = [
            op.Clip(
                op.Mul(
                    op.Sub(columns.get(name, op.Mul(mask, 0.0)), float(x.median)),
                    float(x.norm_factor),
                ),
                float(x.lower_bound),
                float(x.upper_bound),
            )
            for name, x in VARIABLE_SETS[variable_set].items()
        ]
    else:
        features = momenta.compute_standard_features()
        features += [columns[name] for name in ID_VARIABLES * inputs.particle_ids]
    extra = [columns[name] for name in inputs.extra_features.particles]
    jet_indices = range(len(inputs.extra_features.jets))
    extra += [op.Mul(op.Gather("jet_features", index, axis=1), mask) for index in jet_indices]

    longest = op.Cast(op.ReduceMax(op.ReduceSum(mask, [1]), keepdims=0), to=TensorProto.INT64)
    length = op.Unsqueeze(op.Min(longest, inputs.max_particles), [0])
    pads = op.Concat([0] * 4, op.Max(op.Sub([min_length], length), [0]), [0], axis=0)

    def stack_columns(parts: list[str]) -> str:
        stacked = op.Concat(*(op.Unsqueeze(part, [2]) for part in parts), axis=2)
        return op.Pad(op.Slice(stacked, [0], length, [1]), pads)

    return NetworkInputs(
        stack_columns(features),
        op.Squeeze(stack_columns([mask]), [2]),
        stack_columns([momenta.energy, momenta.px, momenta.py, momenta.pz]),
        stack_columns(extra) if extra else None,
    )


def build_extra_nodes(op: Nodes, extra: str, centre: object, scale: object) -> str:
    """As `ExtraFeatureEncoder`."""
    return op.Asinh(op.Div(op.Sub(extra, centre), scale))
