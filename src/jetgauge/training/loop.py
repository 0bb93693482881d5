"""The training loop. It is the same for all models, which differ in their objective."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from jetgauge.evaluation.weights import compute_mean_and_error
from jetgauge.io.errors import JetgaugeError
from jetgauge.settings import Schedule, Training
from jetgauge.training.batching import create_batches
from jetgauge.training.epochs import report_epoch
from jetgauge.training.hardware import flush_subnormals
from jetgauge.training.objectives import Classification
from jetgauge.training.resume import get_next_checkpoint
from jetgauge.training.steps import Steps

log = logging.getLogger(__name__)

# ParticleNet-Lite's 8 + 8 + 4 epochs, rescaled: (fraction of the steps, of the peak rate).
ONE_CYCLE = ((0.0, 0.1), (0.4, 1.0), (0.8, 0.1), (1.0, 1e-4))
WARM_UP, COSINE_FLOOR = 0.02, 1e-3  # fractions of the steps and of the peak rate
# The width's noise comes from the draws, so it is measured on many small batches.
WIDTH_JETS, WIDTH_PAIRS = 32, (16, 128)


class Objective(Protocol):
    """Training examples and their loss.

    It may have `jets`, which `create_batches` reads, and `stateful` modules and optimisers.
    """

    def __len__(self) -> int: ...

    def compute_loss(self, network: Any, indices: np.ndarray) -> Tensor:
        """The mean loss of these examples, without the KL term."""


def compute_learning_rate_factor(progress: float, schedule: Schedule = "one_cycle") -> float:
    if schedule == "constant":
        return 1.0
    if schedule == "cosine":
        factor = min(0.1 + 0.9 * progress / WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
        return max(factor, COSINE_FLOOR)
    knots, factors = zip(*ONE_CYCLE, strict=True)
    return float(np.interp(progress, knots, factors))


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed PyTorch within the block, and restore the caller's random state afterwards.

    This seeds a GPU only if CUDA is in use already: initialising it fails with an old driver.
    """
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=devices):
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.cuda.manual_seed(seed)
        yield


def find_batch_norms(network: nn.Module) -> list[nn.BatchNorm1d]:
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm1d)]


def use_batch_statistics(network: nn.Module) -> None:
    """Normalise as in training, but without dropout."""
    network.eval()
    for norm in find_batch_norms(network):
        norm.train()


@dataclass
class _Progress:
    """A training's position. With its weights and optimisers, this is its complete state."""

    curves: list[dict[str, float]] = field(default_factory=list)
    step: int = 0  # the next one, in the epoch after the last row of the curves
    totals: list[float] = field(default_factory=lambda: [0.0] * 4)
    seconds: float = 0.0
    random_at_epoch: list[Tensor] = field(default_factory=list)  # which fixes the epoch's batches
    best_weights: dict[str, Tensor] | None = None

    def add_sums(self, sums: list[float], seconds: float) -> None:
        if not all(map(math.isfinite, sums)):
            raise JetgaugeError(
                f"the loss is not finite in epoch {len(self.curves) + 1}, step {self.step}; "
                "check the inputs and weights, or lower the learning rate"
            )
        self.totals = [total + term for total, term in zip(self.totals, sums, strict=True)]
        self.seconds = seconds

    def count_epochs_since_best(self) -> int:
        losses = [row["validation_loss"] for row in self.curves]
        return len(losses) - 1 - int(np.argmin(losses))


def fit_network(
    network: nn.Module,
    objective: Objective,
    settings: Training,
    seed: int,
    validation: Objective | None = None,
    create_steps: Callable[..., Steps] = Steps,
) -> list[dict[str, float]]:
    """Minimise the objective plus KL / N (Eq. 8). Returns the training curves, one row per epoch.

    With `settings.patience` and a `validation`, the network ends with its best epoch's weights.
    Before the network predicts, `draws.measure_statistics` must set its normalisation.
    """
    stepper = create_steps(network, objective, settings)
    posterior, example_count = stepper.posterior, len(objective)
    stateful: list[Any] = [network, stepper.optimiser, *getattr(objective, "stateful", ())]
    for module in stateful[2:]:
        # An optimiser loads its state onto the device and into the dtype of its parameters.
        if isinstance(module, nn.Module):
            module.to(stepper.sums)
    patience = settings.patience if validation is not None else None
    checkpoint, progress = get_next_checkpoint(), _Progress()

    def save_checkpoint() -> None:
        states = [component.state_dict() for component in stateful]
        state = {"progress": vars(progress), "states": states, "random": _get_random_state()}
        checkpoint.save(state | {"layout": stepper.state_layout})

    progress_bar = tqdm(
        total=settings.epochs * example_count, unit=" jets", unit_scale=True, disable=None
    )
    with use_seed(seed), progress_bar:
        saved = checkpoint.load()
        if saved and saved.get("layout", Steps.state_layout) != stepper.state_layout:
            log.warning("%s was saved by steps of another type; starting over", checkpoint.path)
            saved = None
        if saved:
            progress = _Progress(**saved["progress"])
            for component, state in zip(stateful, saved["states"], strict=True):
                component.load_state_dict(state)
            _set_random_state(progress.random_at_epoch if progress.step else saved["random"])
        for epoch in range(len(progress.curves) + 1, settings.epochs + 1):
            if patience and progress.curves and progress.count_epochs_since_best() >= patience:
                break
            network.train()
            progress.random_at_epoch = _get_random_state()
            start = time.perf_counter() - progress.seconds
            batches = create_batches(objective, settings.batch_size)
            fractions = (
                (epoch - 1 + i / len(batches)) / settings.epochs for i in range(len(batches))
            )
            learning_rates = [
                settings.learning_rate * compute_learning_rate_factor(x, settings.schedule)
                for x in fractions
            ]
            stepper.schedule_epoch(batches, learning_rates)
            if saved and progress.step:
                _set_random_state(saved["random"])
            for indices in batches[progress.step :]:
                with flush_subnormals():
                    stepper.run_step(progress.step)
                progress.step, is_due = progress.step + 1, checkpoint.is_due()
                is_last = progress.step == len(batches)
                if is_due or is_last or progress.step % stepper.check_interval == 0:
                    progress.add_sums(stepper.collect_sums(), time.perf_counter() - start)
                progress_bar.update(len(indices))
                if is_due:
                    save_checkpoint()
            loss, kl, data_term, prior_term = (total / len(batches) for total in progress.totals)
            row = {"epoch": epoch, "loss": loss, "learning_rate": learning_rates[-1]}
            jets_per_second = example_count / progress.seconds
            if posterior:
                median = posterior.get_moments()[1].median().item()
                row |= {
                    "kl": kl,
                    "median_log_variance": median,
                    "width_balance": data_term / prior_term,
                }
            if validation is not None:
                row["validation_loss"] = _compute_validation_loss(
                    stepper, validation, settings.batch_size, seed
                )
                if posterior and isinstance(validation, Classification):
                    pair_count = int(np.clip(len(batches) // 4, *WIDTH_PAIRS))
                    row["sigma_pred"] = _estimate_mean_width(stepper, validation, pair_count, seed)
            progress = _Progress([*progress.curves, row], best_weights=progress.best_weights)
            if patience and not progress.count_epochs_since_best():
                progress.best_weights = deepcopy(dict(network.state_dict()))
            report_epoch(progress.curves, jets_per_second)
            progress_bar.set_postfix(epoch=epoch, loss=f"{loss:.4f}")
            if progress_bar.disable:
                values = (f"{name} {value:.4g}" for name, value in row.items() if name != "epoch")
                text = ", ".join([*values, f"{jets_per_second:.0f} jets/s"])
                log.info("epoch %d of %d, %s", epoch, settings.epochs, text)
        if checkpoint.is_worth_keeping():
            save_checkpoint()
    if progress.best_weights:
        network.load_state_dict(progress.best_weights)
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise JetgaugeError(
            "the last training step left weights that are not finite; lower the learning rate"
        )
    return progress.curves


def _get_random_state() -> list[Tensor]:
    gpu_states = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [torch.get_rng_state(), *gpu_states]


def _set_random_state(state: list[Tensor]) -> None:
    torch.set_rng_state(state[0])
    if len(state) > 1 and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state[1])


@torch.no_grad()
def _compute_validation_loss(
    stepper: Steps, objective: Objective, batch_size: int, seed: int
) -> float:
    """The loss as in training, with one draw per batch, so that the two curves are comparable."""
    use_batch_statistics(stepper.network)
    total = 0.0
    with use_seed(seed):
        batches = create_batches(objective, batch_size)
        for indices, loss in zip(batches, stepper.compute_losses(objective, batches), strict=True):
            total += loss * len(indices)
    return total / len(objective)


@torch.no_grad()
def _estimate_mean_width(stepper: Steps, objective: Objective, pair_count: int, seed: int) -> float:
    """Roughly the mean sigma_pred: two Gaussian draws differ by 2 sigma / sqrt(pi) on average."""
    use_batch_statistics(stepper.network)
    with use_seed(seed):
        batches = create_batches(objective, WIDTH_JETS, pair_count * WIDTH_JETS)
        batches = list(islice(cycle(batches), pair_count))
        mean, _ = compute_mean_and_error(*stepper.compute_score_differences(objective, batches))
    return mean * math.sqrt(math.pi) / 2
