"""Initialisation of a network from pretrained weights."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike
from jetgauge.io.headers import check_format_header
from jetgauge.jets.streaming import AnyJets
from jetgauge.taggers.base import Inputs, Tagger
from jetgauge.taggers.custom import is_custom_tagger
from jetgauge.taggers.external.published import identify_state_dict
from jetgauge.training.archives import read_checkpoint
from jetgauge.training.model import FORMAT, check_same_tagger, get_training_jets
from jetgauge.training.transfer import TRANSFER_JETS, transfer_network

log = logging.getLogger(__name__)


def load_pretrained_weights(
    path: PathLike,
    network: Tagger,
    tagger: str,
    architecture: dict[str, Any],
    jets: AnyJets | None = None,
) -> dict[str, Any]:
    """Load a model file or a third-party checkpoint into `network`, and return its provenance.

    The pretrained model may differ from `network` in its `Inputs`. Weights without a counterpart
    then keep their initial values, and are listed under the key `fresh`. With the training `jets`,
    a published network is also carried over to them.
    """
    state = network.state_dict()
    with add_error_context(path, OSError):
        content = read_checkpoint(path)
        if isinstance(content, dict) and "format_version" in content:
            _check_same_network(content, tagger, architecture)
            inputs = Inputs.from_dict(content["inputs"])
            weights = network.remap_weights(content["weights"], inputs)
            if inputs.extra_features != network.inputs.extra_features:
                # Their shapes may match, but they belong to other columns.
                weights = {name: x for name, x in weights.items() if "extra_features" not in name}
            strict = replace(inputs, max_particles=network.inputs.max_particles) == network.inputs
        else:
            _check_published_tagger(path, tagger)
            weights, strict = network.convert_foreign_weights(content), True
        compatible = {
            name: value
            for name, value in weights.items()
            if name in state and isinstance(value, Tensor) and value.shape == state[name].shape
        }
        if strict and (mismatches := [name for name in weights if name not in compatible]):
            raise JetgaugeError(
                f"its {mismatches[0]} does not fit {tagger} with the architecture {architecture}"
            )
        with Path(path).open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
    missing_keys = network.load_state_dict(compatible, strict=False).missing_keys
    if jets is not None and identify_state_dict(path) and not is_custom_tagger(tagger):
        fresh_layers = (key.removesuffix(".bias") for key in missing_keys if key.endswith(".bias"))
        transfer_network(network, jets.sample(TRANSFER_JETS), next(fresh_layers, None))
    if network.training:
        log.info("fine-tuning %s; weights not loaded: %s", path, ", ".join(missing_keys) or "none")
    return {"file": str(path), "sha256": checksum, "fresh": missing_keys}


def read_pretraining_jets(path: PathLike) -> np.ndarray | None:
    """The `training_jets` of a model file. A third-party checkpoint has none."""
    content = read_checkpoint(path)
    return get_training_jets(content) if "format_version" in content else None


def _check_published_tagger(path: PathLike, tagger: str) -> None:
    published = identify_state_dict(path)
    if published and tagger != published.tagger and not is_custom_tagger(tagger):
        raise JetgaugeError(
            f"reads weaver's variables, which {tagger} does not; fine-tune the tagger "
            f"{published.tagger} with the architecture {{'variables': {published.variables!r}}}"
        )


def _check_same_network(content: dict[str, Any], tagger: str, architecture: dict[str, Any]) -> None:
    check_format_header(content, *FORMAT)
    check_same_tagger(content["tagger"], tagger)
    for key in sorted({*architecture, *content["architecture"]} - {"dropout"}):
        # A switch that is newer than the stored model is off in it.
        stored, expected = content["architecture"].get(key, False), architecture.get(key, False)
        if stored != expected:
            raise JetgaugeError(
                f"has {key} {stored}, not {expected}; fine-tune with its preset and architecture"
            )
