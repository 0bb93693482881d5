"""The joint model: one network with a softmax over (sample, class). See `evaluation.joint`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.data_fit import fit_regions, summarize_fit
from jetgauge.evaluation.ensembles import compute_replicas
from jetgauge.evaluation.joint import (
    JointOutputs,
    complete_exponents,
    compute_weight_factors,
    name_cells,
)
from jetgauge.evaluation.spectra import match_to_target
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.jets.container import Jets
from jetgauge.jets.domain import apply_pt_threshold, check_same_particle_ids
from jetgauge.jets.hashing import hash_to_uniform
from jetgauge.jets.spectra import compute_spectrum_variables, restore_event_weights
from jetgauge.jets.streaming import AnyJets, iterate_chunks, join_jets
from jetgauge.settings import DEFAULT_SPECTRA, Hardware, Prediction
from jetgauge.training.checks import check_class_labels
from jetgauge.training.classifier import check_training_jets
from jetgauge.training.ensembles import select_half, train
from jetgauge.training.model import Model
from jetgauge.training.objectives import Classification
from jetgauge.training.prediction import (
    Exponents,
    draw_cell_outputs,
    flag_out_of_range,
    parse_exponents,
)

# Of the training jets that a model file keeps. A single network needs them only for c(r).
MAX_REFERENCE_JETS, MAX_SINGLE_REFERENCE_JETS = 200_000, 4_000
MAX_REFERENCE_PAIRS = 4  # of an ensemble's members
REFERENCE_DRAWS = 4  # Only their mean is used, which needs fewer draws than a width.


def label_cells(
    samples: Mapping[str, AnyJets], reweight_spectra: Sequence[str] = DEFAULT_SPECTRA
) -> AnyJets:
    """All jets of `samples`, with a named class and the same total weight for each cell.

    Every cell is matched to the first sample's signal in the jet columns `reweight_spectra`.
    """
    classes, first = name_cells(list(samples)), next(iter(samples.values()))
    cells = []
    for name, jets in samples.items():
        with add_error_context(f"sample {name}"):
            jets = restore_event_weights(jets)
            Classification(jets)  # which checks the labels and the weights
            check_training_jets(jets)
            check_same_particle_ids(first, jets)
            check_class_labels(jets, first.classes)
        cells += [jets.select_subset(jets.label == label).relabel(label) for label in (0, 1)]
    if reweight_spectra:
        cells = _match_cells(cells, list(classes), reweight_spectra)
    mean_size = np.mean([len(cell) for cell in cells])
    jets = join_jets(cell.scale_weights(mean_size / cell.weight.sum()) for cell in cells)
    index = np.repeat(np.arange(len(cells), dtype=np.int16), [len(cell) for cell in cells])
    return replace(jets, classes=classes).add_jet_columns(class_index=index)


def _match_cells(cells: list[AnyJets], names: list[str], columns: Sequence[str]) -> list[AnyJets]:
    values = [np.column_stack([*compute_spectrum_variables(x, columns).values()]) for x in cells]

    def match_cell(index: int, target_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with add_error_context(f"{', '.join(columns)} of {names[index]} and {names[1]}"):
            return match_to_target(values[index], cells[index].weight, values[1], target_weight)

    # The target is first limited to the range that every cell covers.
    coverage = np.min([match_cell(x, cells[1].weight)[1] for x in range(len(cells))], axis=0)
    target_weight = coverage * cells[1].weight
    return [cell.scale_weights(match_cell(x, target_weight)[0]) for x, cell in enumerate(cells)]


def train_joint(
    samples: Mapping[str, AnyJets],
    validation: Mapping[str, AnyJets] | None = None,
    *,
    reweight_spectra: Sequence[str] = DEFAULT_SPECTRA,
    hardware: Hardware = Hardware(),
    **options: Any,
) -> Model:
    """Train a joint model on two or more labelled `samples`. `options` are those of `train`.

    `predict` then takes an r for each sample after the first, and r = 0 is the first sample.
    """
    jets = label_cells(samples, reweight_spectra)
    validation_jets = None if validation is None else label_cells(validation, reweight_spectra)
    model = train(jets, validation_jets, reweight_spectra=(), hardware=hardware, **options)
    return add_reference(model, jets, hardware)


def add_reference(model: Model, jets: AnyJets, hardware: Hardware) -> Model:
    """Complete a `model` that was trained on `jets` from `label_cells`.

    Its reference is a part of those jets, with the outputs of the member of each pair that did not
    train on the jet. So every training jet can serve in a fit as if it were a test jet.
    """
    seed = model.provenance["seed"]
    pair_count = min(len(model.members) // 2, MAX_REFERENCE_PAIRS)
    # The second member of a pair scores the half of the first.
    choices = np.array([select_half(jets, seed, 2 * pair) for pair in range(pair_count)], bool)
    limit = MAX_REFERENCE_JETS if model.members else MAX_SINGLE_REFERENCE_JETS
    is_kept = np.zeros(len(jets), bool)
    is_kept[np.argsort(hash_to_uniform(jets.id, seed, "reference"))[:limit]] = True
    choices = choices.reshape(pair_count, len(jets))[:, is_kept]
    reference = _score_by_pair(model, jets.select_subset(is_kept), choices, hardware)
    reference = replace(reference, cell=jets.class_index[is_kept])
    return replace(model, reference=reference, member_choices=choices)


def compute_joint_outputs(
    model: Model, jets: Jets, hardware: Hardware = Hardware()
) -> JointOutputs:
    """The outputs for `jets` as data. They are distributed as those of the model's reference."""
    reference, known_choices = model.get_reference(), model.member_choices
    assert known_choices is not None
    flag_out_of_range(model, jets)  # which raises if most jets are
    seed, pair_count = model.provenance["seed"], len(known_choices)
    choices = np.empty((pair_count, len(jets)), bool)
    for pair in range(pair_count):
        choices[pair] = hash_to_uniform(jets.id, seed, f"member of pair {pair}") < 0.5
    # A training jet, or a variation of one, must not be scored by a member that trained on it.
    order = np.argsort(reference.id)
    rows = order[np.searchsorted(reference.id, jets.id, sorter=order) % len(order)]
    is_known = reference.id[rows] == jets.id
    choices[:, is_known] = known_choices[:, rows[is_known]]
    # The pT of the reference jets lacks the particles below the threshold too.
    jets = apply_pt_threshold(jets, model.min_pt)
    return _score_by_pair(model, restore_event_weights(jets), choices, hardware)


def _score_by_pair(
    model: Model, jets: AnyJets, choices: np.ndarray, hardware: Hardware
) -> JointOutputs:
    """`choices` is (pairs, J), and true where the second member of the pair scores the jet."""
    z = np.empty((max(len(choices), 1), len(jets), len(model.classes) // 2, 2), np.float32)
    for row, member, mask in _iterate_members(model, choices):
        draws = min(REFERENCE_DRAWS, member.kept_draws)
        batches = chain.from_iterable(
            draw_cell_outputs(member, chunk, draws, hardware)
            for chunk in iterate_chunks(jets.select_subset(mask))
        )
        z[row, mask] = np.concatenate([z[row, :0], *(batch.mean(axis=0) for batch in batches)])
    pt = compute_spectrum_variables(jets, ["pt"])["pt"]
    return JointOutputs(z, jets.weight, pt, np.full(len(jets), -1, np.int16), jets.id)


def _iterate_members(model: Model, choices: np.ndarray) -> Iterator[tuple[int, Model, np.ndarray]]:
    if not model.members:
        yield 0, model, np.ones(choices.shape[1], bool)
    for pair, is_second in enumerate(choices):
        for member, mask in zip(model.members[2 * pair :], (~is_second, is_second), strict=False):
            yield pair, member, mask


def fit_data(
    model: Model, regions: Jets | Sequence[Jets], hardware: Hardware = Hardware()
) -> dict[str, Any]:
    """Fit each region's signal fraction, and for each class an r that all regions share.

    Labels are ignored. `evaluation.data_fit.summarize_fit` describes the result.
    """
    regions = [regions] if isinstance(regions, Jets) else regions
    reference = get_fit_reference(model)
    outputs = [compute_joint_outputs(model, jets, hardware) for jets in regions]
    return summarize_fit(fit_regions(reference, outputs), model.samples)


def get_fit_reference(model: Model) -> JointOutputs:
    reference = model.get_reference()
    if not model.members:
        raise JetgaugeError(
            "a fit needs an ensemble, and this model is a single network; "
            "train it with an ensemble size of at least 2"
        )
    return reference


def reweight(
    model: Model,
    jets: Jets,
    source: str,
    r: Exponents,
    *,
    draws: int = Prediction.draws,
    hardware: Hardware = Hardware(),
) -> pd.DataFrame:
    """One row per jet: the `weight_factor` that carries the sample `source` to `r` (Eq. 11).

    The factor has a mean of 1 in each class of `source`. An ensemble adds `weight_factor_sigma`.
    """
    reference, samples = model.get_reference(), model.samples
    if source not in samples:
        raise JetgaugeError(f"{source!r} is not one of the model's samples: {', '.join(samples)}")
    if not jets.has_labels:
        raise JetgaugeError("each class has its own weights, and these jets have no labels")
    flag_out_of_range(model, jets)
    exponents = np.tile(complete_exponents(parse_exponents(r, model)), (2, 1))
    member_count = len(model.members) or 1
    z = [
        batch.reshape(member_count, -1, *batch.shape[1:]).mean(axis=1)
        for batch in draw_cell_outputs(model, jets, draws, hardware)
    ]
    cell = 2 * samples.index(source) + jets.label
    reference_factors = compute_weight_factors(reference.z, reference.cell, exponents).mean(axis=0)
    means = np.bincount(reference.cell, reference.weight * reference_factors)
    means /= np.bincount(reference.cell, reference.weight)
    factors = compute_weight_factors(np.concatenate(z, axis=1), cell, exponents) / means[cell]
    columns = {"weight_factor": factors.mean(axis=0)}
    if model.spread_scale is not None:
        replicas = compute_replicas(factors, model.spread_scale)
        columns["weight_factor_sigma"] = replicas.std(axis=0, ddof=1)
    return pd.DataFrame(columns)
