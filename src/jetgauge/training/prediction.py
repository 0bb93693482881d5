"""Predictive means and widths, from an ensemble's members and draws of their weights."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import Tensor
from tqdm import tqdm

from jetgauge.evaluation.ensembles import compute_replicas
from jetgauge.evaluation.joint import (
    complete_exponents,
    compute_geometric_logits,
    compute_logit_offset,
    compute_mixture_logits,
)
from jetgauge.evaluation.mixtures import compute_signal_probability, propagate_fraction_errors
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets
from jetgauge.jets.domain import apply_pt_threshold, find_out_of_range
from jetgauge.settings import Hardware, Prediction
from jetgauge.taggers.bayesian import Posterior
from jetgauge.training.checks import check_class_labels, check_label_order
from jetgauge.training.draws import count_member_draws, iterate_weight_draws, share_statistics
from jetgauge.training.hardware import move_to_device
from jetgauge.training.model import Model
from jetgauge.training.objectives import compute_discriminant

CPU_BATCH_PARTICLES = 3_000  # roughly the most whose edges fit the CPU's cache
Exponents = float | Sequence[float] | None


def draw_logits(
    model: Model,
    jets: Jets,
    draws: int,
    r: Exponents = None,
    hardware: Hardware = Hardware(),
    batch_size: int | None = None,
) -> Iterator[np.ndarray]:
    """Yield (draws, J) float64 logits, batch by batch. A deterministic network has one row.

    Draw d is the same for every jet, so that a score does not depend on the other jets. The
    members of an ensemble have equally many rows, in their order.
    """
    if model.samples:
        batches = draw_cell_outputs(model, jets, draws, hardware, batch_size)
        return map(_create_joint_discriminant(model, r, is_mixture=False), batches)
    reduce_outputs = partial(compute_discriminant, classes=model.classes)
    condition = parse_exponents(r, model)
    return _draw_outputs(model, jets, draws, condition, hardware, batch_size, reduce_outputs)


def draw_cell_outputs(
    model: Model, jets: Jets, draws: int, hardware: Hardware, batch_size: int | None = None
) -> Iterator[np.ndarray]:
    """Like `draw_logits`, but a joint network's (draws, J, S, 2) log probabilities."""

    def reduce_outputs(logits: Tensor) -> Tensor:
        return logits.double().log_softmax(dim=1).unflatten(1, (-1, 2))

    return _draw_outputs(model, jets, draws, [], hardware, batch_size, reduce_outputs)


def _create_joint_discriminant(
    model: Model, r: Exponents, is_mixture: bool
) -> Callable[[np.ndarray], np.ndarray]:
    exponents = complete_exponents(parse_exponents(r, model))
    if is_mixture:
        return partial(compute_mixture_logits, fractions=exponents)
    offset = compute_logit_offset(model.get_reference(), exponents)
    return partial(compute_geometric_logits, exponents=exponents, offset=offset)


def _draw_outputs(
    model: Model,
    jets: Jets,
    draws: int,
    condition: list[float],
    hardware: Hardware,
    batch_size: int | None,
    reduce_outputs: Callable[[Tensor], Tensor],
) -> Iterator[np.ndarray]:
    jets = _preprocess_jets(model, jets)
    if Posterior(model.network) and not 1 <= draws <= model.kept_draws:
        raise JetgaugeError(
            f"this model predicts with 1 to {model.kept_draws} draws, not {draws}; "
            "the limit is the kept_draws of its training"
        )
    members, start = model.members or [model], 0
    member_draws = count_member_draws(draws, len(members))
    streams = [
        _draw_network_logits(
            member, jets, member_draws, condition, hardware, batch_size, reduce_outputs
        )
        for member in members
    ]
    with tqdm(total=len(jets), unit=" jets", unit_scale=True, disable=None, delay=2) as progress:
        for member_logits in zip(*streams, strict=True):
            logits = np.concatenate(member_logits)
            if not np.isfinite(logits).all():
                jet_index = start + np.nonzero(~np.isfinite(logits))[1].min()
                raise JetgaugeError(f"the score of jet {jet_index} is not finite")
            start += logits.shape[1]
            progress.update(logits.shape[1])
            yield logits


def _preprocess_jets(model: Model, jets: Jets) -> Jets:
    if not jets.has_particles:
        raise JetgaugeError("a network scores particles, and these jets have none")
    jets = jets if jets.grid else apply_pt_threshold(jets, model.min_pt)
    if model.network.inputs.particle_ids and not jets.has_particle_ids:
        raise JetgaugeError("these jets have no particle ids, and the model was trained with them")
    return jets


def flag_out_of_range(model: Model, jets: Jets) -> np.ndarray:
    """The (J,) mask of jets outside the model's range, or without a particle above its min_pt."""
    selected = _preprocess_jets(model, jets)
    # A wrong unit must be reported with the jets' own pT, which the cut would lower.
    is_below_threshold = jets.pt[jets.offsets[:-1]] < model.min_pt
    checked = jets if 2 * is_below_threshold.sum() > len(jets) else selected
    return find_out_of_range(checked, model.ranges) | is_below_threshold


def _draw_network_logits(
    model: Model,
    jets: Jets,
    draws: int,
    condition: list[float],
    hardware: Hardware,
    batch_size: int | None,
    reduce_outputs: Callable[[Tensor], Tensor],
) -> Iterator[np.ndarray]:
    network = deepcopy(model.network).eval().requires_grad_(False)
    device = move_to_device(network, hardware)["device"]
    posterior = Posterior(network)
    weight_sets = (
        iterate_weight_draws(posterior, model.provenance["seed"]) if posterior else iter([[]])
    )
    active_statistics = share_statistics(network)
    states = list(
        zip(model.statistics[: max(draws, 1)].to(active_statistics), weight_sets, strict=False)
    )
    batch_particles = CPU_BATCH_PARTICLES if device == "cpu" else network.gpu_batch_particles
    batch_size = batch_size or max(1, batch_particles * len(jets) // max(1, len(jets.pt)))

    @torch.inference_mode()
    def compute_logits(batch: Any, jet_count: int) -> Tensor:
        batch_r = network.as_tensor([condition]).expand(jet_count, -1) if condition else None
        rows = []
        for statistics, weights in states:
            active_statistics.copy_(statistics)
            with posterior.use_weights(weights):
                rows.append(reduce_outputs(network(batch, batch_r)))
        return torch.stack(rows)

    @torch.inference_mode()
    def prepare_batch(start: int) -> Any:
        return network.prepare(jets[start : start + batch_size]) if start < len(jets) else None

    batch = prepare_batch(0)
    for start in range(0, len(jets), batch_size):
        pending = compute_logits(batch, min(batch_size, len(jets) - start))
        batch = prepare_batch(start + batch_size)  # while a GPU computes the pending logits
        yield pending.double().cpu().numpy()


def parse_exponents(r: Exponents, model: Model) -> list[float]:
    values = [] if r is None else np.atleast_1d(r).astype(float).tolist()
    expected_count = len(model.samples[1:]) or model.network.inputs.conditions
    if model.samples and len(values) != expected_count:
        raise JetgaugeError(
            f"this joint model needs an r for {' and one for '.join(model.samples[1:])}, "
            f"and r = 0 is {model.samples[0]}; got r = {r}"
        )
    if len(values) != expected_count:
        raise JetgaugeError(
            f"this model is conditional, and needs {expected_count} value(s) of r; got r = {r}"
            if expected_count
            else f"this model is not conditional, and takes no r; got r = {r}"
        )
    if not (all(value >= 0 for value in values) and sum(values) <= 1 + 1e-9):
        raise JetgaugeError(f"r = {r} is outside the training range: each r >= 0, with a sum <= 1")
    return values


def compute_member_scores(
    model: Model,
    jets: Jets,
    draws: int,
    r: Exponents = None,
    hardware: Hardware = Hardware(),
    batch_size: int | None = None,
) -> dict[str, np.ndarray]:
    """Each member's (M, J) `mu`, posterior `variance`, and for mixtures `mu_fraction_err`."""
    batches = draw_logits(model, jets, draws, r, hardware, batch_size)
    return _join_batches(model, (_summarize_draws(model, logits) for logits in batches))


def _summarize_draws(model: Model, logits: np.ndarray) -> np.ndarray:
    """The (scores, M, J) values of `compute_member_scores`, from (draws, J) `logits`."""
    # In float64: in float32, confident jets would tie at 1.
    scores = expit(logits).reshape(len(model.members) or 1, -1, logits.shape[1])
    fraction_errors = []
    if model.fractions:
        errors = propagate_fraction_errors(scores, *astuple(model.fractions))
        fraction_errors = [errors.mean(axis=1)]
        scores = compute_signal_probability(scores, model.fractions.values)
    if scores.shape[1] > 1:
        variance = scores.var(axis=1, ddof=1)
    else:
        variance = np.full_like(scores[:, 0], 0 if model.widths_converged is None else np.nan)
    return np.stack([scores.mean(axis=1), variance, *fraction_errors])


def _join_batches(model: Model, batches: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    names = ["mu", "variance", *(["mu_fraction_err"] if model.fractions else [])]
    empty = np.empty((len(names), len(model.members) or 1, 0))
    return dict(zip(names, np.concatenate([empty, *batches], axis=2), strict=True))


def compute_scan(
    model: Model,
    jets: Jets,
    draws: int,
    points: Sequence[Exponents],
    hardware: Hardware = Hardware(),
    batch_size: int | None = None,
    is_mixture: bool = False,
) -> list[dict[str, np.ndarray]]:
    """For each r in `points`, the (J,) scores of `predict` and an ensemble's (M, J) `replicas`.

    A joint model needs one pass over the jets for all points.
    """
    if is_mixture:
        model.get_reference()  # which raises unless the model is joint
    check_class_labels(jets, model.classes)
    flags = {"out_of_range": flag_out_of_range(model, jets)} if model.ranges else {}
    if model.samples:
        discriminants = [_create_joint_discriminant(model, r, is_mixture) for r in points]
        batches = [
            [_summarize_draws(model, discriminant(z)) for discriminant in discriminants]
            for z in draw_cell_outputs(model, jets, draws, hardware, batch_size)
        ]
        scan = [_join_batches(model, (x[index] for x in batches)) for index in range(len(points))]
    else:
        scan = [compute_member_scores(model, jets, draws, r, hardware, batch_size) for r in points]
    return [_combine_member_scores(model, jets, scores) | flags for scores in scan]


def _combine_member_scores(
    model: Model, jets: Jets, scores: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    columns = {"mu": scores["mu"].mean(axis=0)}
    check_label_order(jets, columns["mu"], model.provenance.get("training_auc", 1.0))
    if model.spread_scale is not None:
        columns["replicas"] = compute_replicas(scores["mu"], model.spread_scale)
        columns["sigma"] = columns["replicas"].std(axis=0, ddof=1)
    columns["sigma_posterior"] = np.sqrt(scores["variance"].mean(axis=0))
    if model.fractions:
        columns["mu_fraction_err"] = scores["mu_fraction_err"].mean(axis=0)
    return columns


def predict(
    model: Model,
    jets: Jets,
    *,
    draws: int = Prediction.draws,
    r: Exponents = None,
    hardware: Hardware = Hardware(),
    batch_size: int | None = None,
    replicas: bool = False,
    mixture: bool = False,
) -> pd.DataFrame:
    """One row per jet: its `label` if the jets have labels, its score `mu`, its widths, and `id`.

    `sigma` is the spread that `mu` would have between training samples, and needs an ensemble.
    `sigma_posterior` is the spread over draws: 0 for a deterministic network, and NaN for a single
    draw. A model trained on mixtures adds `mu_fraction_err`, from the errors of their fractions.
    `out_of_range` marks the jets far outside the range of the training jets, if the model has one.
    `replicas` adds `mu_replica0`, `mu_replica1`, ..., which scatter around `mu` by `sigma`.
    A joint model interpolates its samples geometrically, or with `mixture` takes r as fractions.
    """
    if replicas and not model.members:
        raise JetgaugeError("replicas need an ensemble, and this model is a single network")
    (columns,) = compute_scan(model, jets, draws, [r], hardware, batch_size, mixture)
    replica_rows = columns.pop("replicas", np.empty(0))
    if replicas:
        columns |= {f"mu_replica{index}": row for index, row in enumerate(replica_rows)}
    columns["id"] = jets.id
    return pd.DataFrame({"label": jets.label, **columns} if jets.has_labels else columns)
