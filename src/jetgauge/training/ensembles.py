"""Training an ensemble, whose members train in pairs on complementary halves of the jets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from jetgauge.evaluation.ensembles import estimate_spread_scale
from jetgauge.io.errors import add_error_context
from jetgauge.io.files import PathLike
from jetgauge.jets.hashing import hash_to_uniform
from jetgauge.jets.spectra import match_spectra
from jetgauge.jets.streaming import AnyJets
from jetgauge.settings import DEFAULT_SPECTRA, DEFAULT_TAGGER, ExtraFeatures, Hardware, Training
from jetgauge.taggers import PresetName, default_training
from jetgauge.training.classifier import (
    check_seed,
    check_training_jets,
    describe_jets,
    train_network,
)
from jetgauge.training.draws import count_member_draws
from jetgauge.training.model import Model
from jetgauge.training.objectives import Classification, create_objective
from jetgauge.training.prediction import compute_member_scores

HELD_OUT_FRACTION, MAX_HELD_OUT_JETS = 0.05, 200  # on which the scale of sigma is measured
MemberTask = Callable[[], Model]


def run_serially(tasks: Iterable[MemberTask]) -> list[Model]:
    return [task() for task in tasks]


def train(
    jets: AnyJets | Classification,
    validation: AnyJets | Classification | None = None,
    *,
    tagger: str = DEFAULT_TAGGER,
    preset: PresetName = "paper",
    architecture: Mapping[str, Any] | None = None,
    training: Training | None = None,
    extra_features: ExtraFeatures = ExtraFeatures(),
    reweight_spectra: Sequence[str] = DEFAULT_SPECTRA,
    fine_tune: PathLike | None = None,
    seed: int = 0,
    hardware: Hardware = Hardware(),
    run_tasks: Callable[[Iterable[MemberTask]], list[Model]] = run_serially,
) -> Model:
    """Train `training.ensemble_size` networks on `jets`, or on an objective made of them.

    `tagger` is a name or a `module:Class`. `architecture` changes the preset's, `training`
    replaces the preset's, and `fine_tune` is a checkpoint to start from. `validation` adds a
    curve, and lets a training with `patience` stop early. `extra_features` names columns of the
    jets that the networks read beside the standard features. The background is weighted to
    the signal's spectrum in the variables `reweight_spectra`; an objective keeps its
    weights. `run_tasks` calls the picklable trainings of the members,
    and returns their results in order.
    """
    check_seed(seed)
    objective = create_objective(jets)  # which checks the labels
    if not isinstance(jets, Classification):
        check_training_jets(jets)  # first, since a mismatch in a cut also shifts the spectra
        objective = Classification(match_spectra(jets, reweight_spectra))
    if isinstance(validation, AnyJets):
        with add_error_context("the validation jets"):
            validation = match_spectra(validation, reweight_spectra)
    training = training or default_training(tagger, preset, fine_tuning=fine_tune is not None)
    options: dict[str, Any] = {"tagger": tagger, "preset": preset, "architecture": architecture}
    options |= {"extra_features": extra_features, "fine_tune": fine_tune, "hardware": hardware}
    if training.ensemble_size == 1:
        return train_network(objective, validation, training=training, seed=seed, **options)
    tasks = (
        create_member_task(objective, validation, index, training=training, seed=seed, **options)
        for index in range(training.ensemble_size)
    )
    return combine_members(run_tasks(tasks), objective, training, seed, hardware)


def create_member_task(
    objective: Classification,
    validation: AnyJets | Classification | None,
    index: int,
    *,
    training: Training,
    seed: int,
    **options: Any,
) -> MemberTask:
    """The training of member `index`, which holds only its half of the jets."""
    if objective.checks_domain:
        check_training_jets(objective.jets)  # A half may be too small to show a mismatch.
    with add_error_context(
        f"too few jets for an ensemble, so set ensemble_size to 1; in the half of member {index}"
    ):
        half = objective.select_subset(select_half(objective.jets, seed, index))
    member_training = replace(
        training,
        # With half as many steps, a short training would be worse than a single network's.
        batch_size=max(2, training.batch_size // 2),
        kept_draws=count_member_draws(training.kept_draws, training.ensemble_size),
    )
    member_seed = int(np.random.SeedSequence([seed, index]).generate_state(1)[0])
    return partial(
        train_network, half, validation, training=member_training, seed=member_seed, **options
    )


def select_held_out(jets: AnyJets, seed: int) -> np.ndarray:
    """The (J,) mask of the jets that no member trains on."""
    uniform = hash_to_uniform(jets.split_id, seed, "held out")
    return uniform < np.sort(uniform)[min(int(HELD_OUT_FRACTION * len(jets)), MAX_HELD_OUT_JETS)]


def select_half(jets: AnyJets, seed: int, index: int) -> np.ndarray:
    """The (J,) mask of the jets of member `index`: half of each class, in whole events."""
    candidates = np.flatnonzero(~select_held_out(jets, seed))
    keys, first_jets, event_of = np.unique(
        jets.split_id[candidates], return_index=True, return_inverse=True
    )
    uniform = hash_to_uniform(keys, seed, f"pair {index // 2}")
    ranks = np.lexsort([uniform, jets.class_index[candidates[first_jets]]]).argsort()
    mask = np.zeros(len(jets), bool)
    mask[candidates] = ranks[event_of] % 2 == index % 2
    return mask


def combine_members(
    members: Sequence[Model],
    objective: Classification,
    training: Training,
    seed: int,
    hardware: Hardware,
) -> Model:
    """The ensemble of `members`. The other arguments are those of `create_member_task`."""
    first, conditions = members[0], objective.conditions
    provenance = first.provenance | describe_jets(objective.jets)
    provenance |= {"seed": seed, "training": asdict(training)}
    ensemble = replace(first, provenance=provenance, members=tuple(members))
    held_out = objective.jets[np.flatnonzero(select_held_out(objective.jets, seed))]
    r = [1 / (conditions + 1)] * conditions or None  # the centre of the simplex
    scores = compute_member_scores(ensemble, held_out, training.kept_draws, r, hardware)
    ensemble.spread_scale = estimate_spread_scale(scores["mu"])
    # The first two members together have trained on all jets but the held-out ones.
    signatures = [x.training_jets for x in members[:2] if x.training_jets is not None]
    ensemble.training_jets = np.unique(np.concatenate(signatures), axis=0)
    return ensemble
