"""What the two networks that were published with JetClass share: their inputs and checkpoints."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets
from jetgauge.jets.features import select_leading_particles
from jetgauge.taggers.base import Tagger
from jetgauge.taggers.external.published import ID_VARIABLES, VARIABLE_SETS
from jetgauge.taggers.external.variables import FLOAT32_NOISE, Variables
from jetgauge.taggers.particles import Particles


def count_variables(variable_set: str) -> int:
    if variable_set not in VARIABLE_SETS:
        raise ValueError(f"variables must be one of {', '.join(VARIABLE_SETS)}")
    return len(VARIABLE_SETS[variable_set])


def _round_momenta(variables: Variables) -> np.ndarray:
    """(P, 4) E, px, py and pz as weaver's float32 holds them, without masses below its rounding.

    ParT reads the logarithm of each particle's mass, which must be the same after an export.
    """
    columns = [variables[f"part_{name}"] for name in ("energy", "px", "py", "pz")]
    momenta = np.stack(columns, axis=1).astype(np.float32).astype(np.float64)
    squared_momentum = np.square(momenta[:, 1:]).sum(axis=1)
    is_massless = (1 - FLOAT32_NOISE) * momenta[:, 0] ** 2 <= squared_momentum
    momenta[is_massless, 0] = np.sqrt(squared_momentum[is_massless])
    return momenta


def prepare_particles(network: Tagger, jets: Jets, variable_set: str) -> Particles:
    """`features` are weaver's variables, ending in deta and dphi. Momenta keep their mass."""
    variables, max_particles = Variables(jets), network.inputs.max_particles
    indices, jet_of = select_leading_particles(jets, max_particles)
    features = np.zeros((len(indices), count_variables(variable_set)), np.float32)
    for column, (name, scaling) in enumerate(VARIABLE_SETS[variable_set].items()):
        if network.inputs.particle_ids or name not in ID_VARIABLES:
            features[:, column] = scaling.apply(variables[name][indices])
    momenta = _round_momenta(variables)[indices]
    rows = network.as_tensor(features)
    arrays = (momenta, np.minimum(jets.counts, max_particles), jet_of)
    momenta_tensor, counts, jet_indices = (torch.as_tensor(x, device=rows.device) for x in arrays)
    return Particles(rows, momenta_tensor, counts, jet_indices, network.extra_features(jets))


def extract_published_weights(
    network: Tagger, content: Any, input_key: str, variable_set: str
) -> dict[str, Tensor] | None:
    """The tensors of a checkpoint without their prefix `mod.`, or None if it is not weaver's."""
    if not (isinstance(content, dict) and isinstance(content.get(f"mod.{input_key}"), Tensor)):
        return None
    width = content[f"mod.{input_key}"].numel()
    if width != count_variables(variable_set):
        sets = ", ".join(f"{len(x)} for {name}" for name, x in VARIABLE_SETS.items())
        raise JetgaugeError(
            f"has {width} input variables, but architecture.variables is {variable_set} ({sets})"
        )
    if variable_set != "kin" and not network.inputs.particle_ids:
        raise JetgaugeError("reads particle ids, and the jets have none; take the file for kin")
    return {
        key.removeprefix("mod."): value
        for key, value in content.items()
        if str(key).startswith("mod.") and isinstance(value, Tensor)
    }
