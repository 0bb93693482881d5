"""From labelled jets to one trained network."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from jetgauge import __version__
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike
from jetgauge.jets.domain import check_class_domains, compute_range_variables, find_pt_threshold
from jetgauge.jets.signatures import compute_signatures
from jetgauge.jets.streaming import AnyJets, iterate_chunks
from jetgauge.settings import DEFAULT_TAGGER, ExtraFeatures, Hardware, Training
from jetgauge.taggers import PresetName, default_training, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.training.captured import CAPTURABLE_OPTIMISERS, CapturedSteps, can_capture
from jetgauge.training.checks import check_not_diverged, probe_training
from jetgauge.training.construction import build_adapted_network
from jetgauge.training.draws import measure_statistics
from jetgauge.training.fine_tuning import load_pretrained_weights, read_pretraining_jets
from jetgauge.training.hardware import move_to_device
from jetgauge.training.loop import fit_network, use_seed
from jetgauge.training.model import Model
from jetgauge.training.objectives import Classification, create_objective
from jetgauge.training.steps import Steps

log = logging.getLogger(__name__)

SIGNATURE_JETS = 1000
DOMAIN_JETS = 20_000  # from which the cuts of a sample are inferred


def train_network(
    jets: AnyJets | Classification,
    validation: AnyJets | Classification | None = None,
    *,
    tagger: str = DEFAULT_TAGGER,
    preset: PresetName = "paper",
    architecture: Mapping[str, Any] | None = None,
    training: Training | None = None,
    extra_features: ExtraFeatures = ExtraFeatures(),
    fine_tune: PathLike | None = None,
    seed: int = 0,
    hardware: Hardware = Hardware(),
) -> Model:
    """Train a single network on all of `jets`. `ensembles.train` describes the arguments."""
    check_seed(seed)
    objective = create_objective(jets)
    validation_objective = None if validation is None else create_objective(validation)
    if objective.checks_domain:
        check_training_jets(objective.jets)
    architecture = resolve_architecture(tagger, preset, architecture)
    training = training or default_training(tagger, preset, fine_tuning=fine_tune is not None)
    inputs = Inputs(
        training.max_particles,
        objective.jets.has_particle_ids,
        objective.conditions,
        extra_features,
        objective.output_count,
    )
    initial_seed, loop_seed = np.random.SeedSequence(seed).generate_state(2).tolist()
    with use_seed(initial_seed):
        network = build_adapted_network(tagger, inputs, architecture, objective.jets)
    classes = dict(objective.jets.classes)
    if validation_objective is not None and network.inputs.output_count > 1:
        _check_same_classes(classes, validation_objective.jets.classes)
    signatures = compute_signatures(objective.jets.sample(SIGNATURE_JETS))
    provenance = {
        "seed": seed,
        "training": asdict(training) | {"ensemble_size": 1},
        "hardware": move_to_device(network, hardware),
        "versions": {"jetgauge": __version__, "torch": str(torch.__version__)},
        **describe_jets(objective.jets),
    }
    if fine_tune is not None:
        provenance["fine_tuned_from"] = load_pretrained_weights(
            fine_tune, network, tagger, architecture, objective.jets
        )
        if (parent_signatures := read_pretraining_jets(fine_tune)) is not None:
            signatures = np.concatenate([signatures, parent_signatures])
    log.info("training %s on %d jets with %s", tagger, len(objective), provenance["hardware"])
    step_class = select_step_class(network, objective, training, hardware)
    with add_error_context(f"{tagger} with seed {seed}"):
        curves = fit_network(
            network, objective, training, loop_seed, validation_objective, step_class
        )
        probe = probe_training(network, objective, seed)
        # A subclass's loss has further terms, and cannot be compared with a constant score's.
        is_plain = type(objective).compute_loss is Classification.compute_loss
        step_count = len(curves) * (len(objective) // training.batch_size)
        check_not_diverged(probe, [row["loss"] for row in curves if is_plain], step_count)
    if objective.is_joint:
        from jetgauge.training.output_layer import refit_output_layer  # It imports SciPy's solvers.

        refit_output_layer(network, objective, training.batch_size, seed)
    provenance["training_auc"] = probe["auc"]
    statistics = measure_statistics(network, objective, training, seed)
    return Model(
        tagger,
        architecture,
        network,
        statistics,
        provenance,
        curves,
        classes=classes,
        training_jets=signatures,
    )


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise JetgaugeError(f"seed must be at least 0 and below 2**63, not {seed}")


def check_training_jets(jets: AnyJets) -> None:
    check_class_domains(jets.sample(DOMAIN_JETS))


def describe_jets(jets: AnyJets) -> dict[str, Any]:
    """The part of a model's provenance that describes its training jets."""
    extremes: dict[str, list[float]] = defaultdict(list)
    for chunk in () if jets.grid else iterate_chunks(jets):
        for name, values in compute_range_variables(chunk).items():
            if len(used := values[chunk.weight != 0]):
                extremes[name] += [float(used.min()), float(used.max())]
    return {
        "jets": len(jets),
        "min_pt": find_pt_threshold(jets.sample(DOMAIN_JETS)),
        "ranges": {name: [min(values), max(values)] for name, values in extremes.items()},
        "binned": jets.grid is not None,
        "jet_ids_sha256": hashlib.sha256(np.sort(jets.id).tobytes()).hexdigest(),
    }


def select_step_class(
    network: Any, objective: Classification, training: Training, hardware: Hardware
) -> type[Steps]:
    """The fastest steps that `hardware.steps` allows."""
    if hardware.steps == "eager" or not can_capture(network, objective):
        return Steps
    if network.uses_triton:
        from jetgauge.training.fused import FusedSteps  # This imports Triton.

        return FusedSteps
    # On a CPU there is no graph, and padding would only cost time.
    pads = getattr(network, "pads_without_triton", False) and next(network.parameters()).is_cuda
    return CapturedSteps if pads and training.optimiser in CAPTURABLE_OPTIMISERS else Steps


def _check_same_classes(classes: Mapping[str, int], validation_classes: Mapping[str, int]) -> None:
    if list(classes.items()) != list(validation_classes.items()):
        raise JetgaugeError(
            f"the validation jets have the classes {dict(validation_classes)}, "
            f"and the training jets {dict(classes)}; their names, labels and order must match"
        )
