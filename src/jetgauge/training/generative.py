"""Training, saving and loading of a surrogate."""

from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor

from jetgauge import __version__
from jetgauge.evaluation.weights import balance_classes
from jetgauge.io.errors import add_error_context
from jetgauge.io.files import PathLike
from jetgauge.io.headers import check_format_header, create_format_header
from jetgauge.io.outputs import check_replaceable
from jetgauge.jets.grid import Grid
from jetgauge.jets.streaming import WINDOW_JETS, AnyJets
from jetgauge.settings import Hardware, Surrogate
from jetgauge.surrogates.continuous.density import ContinuousDensity
from jetgauge.surrogates.density import Density
from jetgauge.surrogates.pair import SurrogatePair
from jetgauge.training.archives import read_checkpoint, write_checkpoint
from jetgauge.training.hardware import move_to_device
from jetgauge.training.loop import fit_network, use_seed

FORMAT = ("surrogate", 2)  # Version 1 has only the tokenised model.


class Likelihood:
    """The weighted mean negative log-likelihood of a jet, with balanced class weights.

    With `only_label`, the objective is restricted to the jets of that class.
    """

    def __init__(self, jets: AnyJets, only_label: int | None = None) -> None:
        self.jets, self.weight = jets, balance_classes(jets.label, jets.weight)
        if only_label is not None:
            jet_mask = jets.label == only_label
            self.jets = jets.select_subset(jet_mask)
            self.weight = self.weight[jet_mask] / self.weight[jet_mask].mean()

    def __len__(self) -> int:
        return len(self.jets)

    def compute_loss(self, network: Density | ContinuousDensity, indices: np.ndarray) -> Tensor:
        batch = self.jets[indices]
        terms = network.compute_terms(batch, batch.label)
        return -(terms.sum(dim=1) * terms.new_tensor(self.weight[indices])).mean()


def _prepare_for_inference(pair: SurrogatePair, hardware: Hardware) -> None:
    """Use fp32 or fp64. With bf16 rounding, sampling and scoring would differ in distribution."""
    if hardware.precision != "fp64":
        hardware = replace(hardware, precision="fp32")
    for label in (0, 1):
        move_to_device(pair.get_density(label), hardware)


def train_surrogate(
    jets: AnyJets,
    validation: AnyJets,
    grid: Grid | None,
    settings: Surrogate,
    seed: int = 0,
    hardware: Hardware = Hardware(),
) -> SurrogatePair:
    """Train on `jets`. Each network keeps the weights of its best epoch on `validation`."""
    initial_seed, *loop_seeds = np.random.SeedSequence(seed).generate_state(3).tolist()
    with use_seed(initial_seed):
        pair = SurrogatePair.create_untrained(grid, settings, jets.has_particle_ids)
    curves = []
    for label, loop_seed in zip(range(len(pair.networks)), loop_seeds, strict=False):
        network = pair.get_density(label)
        if grid is None:
            network.fit_buffers(jets.sample(WINDOW_JETS))
        only_label = label if len(pair.networks) > 1 else None
        hardware_used = move_to_device(network, hardware)
        objective, held_out = Likelihood(jets, only_label), Likelihood(validation, only_label)
        curves.append(
            fit_network(network, objective, settings.build_training(), loop_seed, held_out)
        )
    versions = {"jetgauge": __version__, "torch": str(torch.__version__)}
    pair.provenance = {
        "seed": seed,
        "jets": len(jets),
        "hardware": hardware_used,
        "versions": versions,
        "curves": curves,
    }
    _prepare_for_inference(pair, hardware)
    return pair


def save_surrogate(pair: SurrogatePair, path: PathLike) -> None:
    check_replaceable(path, "surrogate")
    content = create_format_header(*FORMAT) | {
        "grid": pair.grid and asdict(pair.grid),
        "has_categories": pair.grid is None and pair.get_density(0).has_categories,
        "settings": asdict(pair.settings),
        "provenance": pair.provenance,
        "weights": {name: value.cpu() for name, value in pair.networks.state_dict().items()},
    }
    write_checkpoint(content, path)


def load_surrogate(path: PathLike, hardware: Hardware = Hardware()) -> SurrogatePair:
    """Load a surrogate for sampling and scoring. No code from the file is executed."""
    with add_error_context(path, OSError), use_seed(0):
        content = read_checkpoint(path)
        check_format_header(content if isinstance(content, dict) else {}, *FORMAT)
        grid = content["grid"] and Grid.from_dict(content["grid"])
        settings, has_categories = Surrogate(**content["settings"]), content.get("has_categories")
        pair = SurrogatePair.create_untrained(grid, settings, bool(has_categories))
    pair.networks.load_state_dict(content["weights"], assign=True)
    pair.provenance = content["provenance"]
    _prepare_for_inference(pair, hardware)
    return pair
