"""The network, and the likelihood of a jet as a product over its particles in falling pT."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.cascades import CATEGORIES, assign_categories, standardise_jets
from jetgauge.jets.container import Jets
from jetgauge.settings import Surrogate
from jetgauge.surrogates.continuous.distributions import Plateau, compute_azimuth_density
from jetgauge.surrogates.continuous.emitter_sums import sum_emitters
from jetgauge.surrogates.continuous.features import (
    CONE_FEATURE,
    FEATURE_COUNT,
    MIN_ANGLE,
    T_FEATURE,
    describe_particles,
)

EMITTER_COMPONENTS, AXIS_COMPONENTS, GAP_COMPONENTS, PT_COMPONENTS = 3, 3, 3, 3
MIN_GAP = 1e-6  # Particles of a detector may have the same pT.
# Every exponential has a bounded argument, so that no step of a training can overflow it.
MAX_LOGIT, MAX_LOG_HAZARD = 15.0, 30.0
MIN_INTENSITY = 1e-12  # The emitters' tails may underflow, and the logarithm's gradient overflow.
MIN_SCALE, MAX_LEFT_SCALE, MAX_RIGHT_SCALE = 0.01, 0.7, 0.4  # of the tails in ln angle
MAX_MEAN_NORM = 0.98  # of the azimuth's unit vector
POOLING_DIVISOR = 10
CATEGORY_WIDTH, RAPIDITY_QUANTILES = 24, 33
BATCH_PARTICLES = {"cpu": 4_000, "cuda": 50_000}


class Gaps(NamedTuple):
    """The (N,) logit to stop, and a mixture of Weibull densities of the gap in t, each (K, N)."""

    stop_logit: Tensor
    log_weight: Tensor
    log_rate: Tensor
    shape: Tensor

    def compute_log_density(self, gap: Tensor) -> Tensor:
        log_gap = gap.clamp(min=MIN_GAP).log()
        log_hazard = (self.shape * (log_gap + self.log_rate)).clamp(max=MAX_LOG_HAZARD)
        terms = self.log_weight + self.shape.log() + log_hazard - log_hazard.exp()
        return terms.logsumexp(dim=0) - log_gap


class AxisComponents(NamedTuple):
    """The components around the centroid of the harder particles. Each tensor is (K, N)."""

    logit: Tensor
    plateau: Plateau
    mean_x: Tensor
    mean_y: Tensor


class ContinuousDensity(nn.Module):
    """p(jet | class): the scalar sum of pT, and then each particle given the harder ones.

    With t = ln(pT of the hardest / pT), a step has a probability to stop, a density of the gap in
    t, a density of the position, and probabilities of the particle's category. The position is a
    mixture over all harder particles as emitters, and of components around their centroid.
    """

    pt_moments: Tensor  # the mean and standard deviation of ln (scalar sum of pT)
    rapidities: Tensor  # quantiles for the hardest particle, which the likelihood leaves out

    def __init__(self, settings: Surrogate, has_categories: bool) -> None:
        super().__init__()
        self.max_particles, self.has_categories = settings.max_particles, has_categories
        self.compute_dtype = torch.float32  # `move_to_device` sets it; this network ignores it.
        width, category_count = settings.width, has_categories * len(CATEGORIES)
        self.register_buffer("pt_moments", torch.tensor([0.0, 1.0]))
        self.register_buffer("rapidities", torch.zeros(RAPIDITY_QUANTILES))
        # The features, the label, the jet's pT, and the nearest harder particle's category.
        input_count = FEATURE_COUNT + 2 + category_count
        self.encoder = _build_layers(input_count + category_count, width, width)
        self.context_input = nn.Linear(input_count + category_count, width)
        self.context = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.pooled_input = nn.Linear(width, width, bias=False)
        self.emitter_head = nn.Linear(width, 6 * EMITTER_COMPONENTS)
        self.output_counts = [
            1 + 3 * GAP_COMPONENTS,  # `Gaps`
            *[3 * (EMITTER_COMPONENTS + AXIS_COMPONENTS)] * 2,  # weights and edges, linear in gap
            4 * AXIS_COMPONENTS,  # their tails and azimuths
            category_count,
        ]
        self.step_head = nn.Linear(width, sum(self.output_counts))
        if has_categories:
            self.category_layers = _build_layers(input_count, CATEGORY_WIDTH)
            self.category_head = nn.Linear(CATEGORY_WIDTH, category_count)
        edges, zeros = torch.linspace(-2, 2, PT_COMPONENTS + 1), torch.zeros(PT_COMPONENTS)
        self.pt_parameters = nn.Parameter(torch.stack([zeros, edges[:-1], edges[1:], zeros, zeros]))
        self.pt_label_shift = nn.Parameter(torch.zeros(PT_COMPONENTS))
        # Of each component's lower edge in t, and of its upper edge in the emitter's ln cone. So
        # the first starts with a cut-off in kT and with angular ordering, the last with neither.
        self.slopes = nn.Parameter(torch.linspace(1, 0, EMITTER_COMPONENTS).repeat(2, 1))
        with torch.no_grad():
            for head in (self.emitter_head, self.step_head):
                head.weight *= 0.1
                head.bias.zero_()
            for weight in (next(self.encoder.parameters()), self.context_input.weight):
                weight[:, FEATURE_COUNT] = 0  # Both classes start with the same density.

    @property
    def device(self) -> torch.device:
        return self.pt_moments.device

    @property
    def batch_tokens(self) -> int:
        return BATCH_PARTICLES[self.device.type]

    def fit_buffers(self, jets: Jets) -> None:
        levels = np.linspace(0, 1, RAPIDITY_QUANTILES)
        self.rapidities.copy_(torch.tensor(np.quantile(jets.rapidity[jets.offsets[:-1]], levels)))
        log_pt = np.log(jets.sum_particles(jets.pt))
        self.pt_moments.copy_(torch.tensor([log_pt.mean(), max(log_pt.std(), 1e-3)]))

    def as_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.pt_moments)

    def get_pt_mixture(self, label: Tensor) -> tuple[Tensor, Plateau]:
        """(K, J) log weights and (K, 1) plateaus of the standardised ln (scalar sum of pT)."""
        logits, low, high, *scales = self.pt_parameters[..., None]
        logits = logits + self.pt_label_shift[:, None] * (label - 0.5)
        return logits.log_softmax(dim=0), Plateau(low, high, *(_bound_scale(x, 1) for x in scales))

    def build_inputs(
        self, features: np.ndarray, label: np.ndarray, jet_pt: np.ndarray, *categories: np.ndarray
    ) -> Tensor:
        """(N, F) inputs. `jet_pt` is standardised, and each of the (N,) `categories` may be -1."""
        columns = [features, 2 * label[:, None] - 1, jet_pt[:, None] / 2]
        if self.has_categories:
            table = np.eye(len(CATEGORIES) + 1, len(CATEGORIES), dtype=np.float32)
            columns += [table[index] for index in categories]
        return self.as_tensor(np.concatenate(columns, axis=1, dtype=np.float32))

    def compute_emitters(self, hidden: Tensor, inputs: Tensor, direction: np.ndarray) -> Tensor:
        """The (7, C, N) `emitters` of `sum_emitters`. `direction` is (N,) complex unit vectors."""
        outputs = _apply_transposed(self.emitter_head, hidden).unflatten(0, (6, -1))
        logit, low, high, left, right, mean = outputs
        high = high + 2 * self.slopes[1, :, None] * (inputs[:, CONE_FEATURE] - 1) - 1
        mean = MAX_MEAN_NORM * mean.tanh()
        return torch.stack(
            [
                *(_compute_weight(logit), low, high),
                *(_bound_scale(left, MAX_LEFT_SCALE), _bound_scale(right, MAX_RIGHT_SCALE)),
                *(mean * self.as_tensor(direction.real), mean * self.as_tensor(direction.imag)),
            ]
        )

    def compute_step_outputs(self, pooled: Tensor, inputs: Tensor) -> tuple[Tensor, ...]:
        """The parts of `output_counts`, each (K, N), from the (N, width) sums of hidden states."""
        hidden = torch.addmm(
            self.context_input(inputs),
            pooled,
            self.pooled_input.weight.T,
            alpha=1 / POOLING_DIVISOR,
        )
        return _apply_transposed(self.step_head, self.context(hidden)).split(self.output_counts)

    def get_gaps(self, outputs: tuple[Tensor, ...]) -> Gaps:
        stop, logits, log_rate, shape = outputs[0].split([1, *[GAP_COMPONENTS] * 3])
        ramp = torch.linspace(0, 1, GAP_COMPONENTS, device=stop.device)[:, None]
        log_rate = (log_rate + ramp + 1.5).clamp(-MAX_LOGIT, MAX_LOGIT)
        # The first component stays exponential, which bounds the loss of an unusually large gap.
        shape = (ramp * shape.tanh()).exp()
        return Gaps(4 * stop[0] - 3, logits.log_softmax(dim=0), log_rate, shape)

    def get_position_parameters(
        self, outputs: tuple[Tensor, ...], inputs: Tensor, gap: Tensor, centroid: np.ndarray
    ) -> tuple[Tensor, AxisComponents]:
        """The (3, C, N) `steps` of `sum_emitters` and the other components, given the (N,) gap."""
        values = torch.addcmul(outputs[1], outputs[2], gap).unflatten(0, (3, -1))
        (logit, low, high), axis = values.split([EMITTER_COMPONENTS, AXIS_COMPONENTS], dim=1)
        low = low + self.slopes[0, :, None] * (2 * inputs[:, T_FEATURE] + gap - 1) - 3
        steps = torch.stack([_compute_weight(logit), low, high])

        left, right, along, across = outputs[3].unflatten(0, (4, -1))
        edges = torch.linspace(-3, -1, AXIS_COMPONENTS, device=gap.device)[:, None]
        scales = _bound_scale(left, MAX_LEFT_SCALE), _bound_scale(right, MAX_RIGHT_SCALE)
        plateau = Plateau(axis[1] + edges - 0.5, axis[2] + edges, *scales)
        # The azimuth is measured from the line through the hardest particle and the centroid.
        direction = centroid / np.maximum(np.abs(centroid), MIN_ANGLE)
        x, y = self.as_tensor(direction.real), self.as_tensor(direction.imag)
        norm = MAX_MEAN_NORM * (1 + along**2 + across**2).rsqrt()
        mean = norm * (along * x - across * y), norm * (along * y + across * x)
        return steps, AxisComponents(axis[0].clamp(-MAX_LOGIT, MAX_LOGIT), plateau, *mean)

    def compute_category_logits(self, inputs: Tensor, context_logits: Tensor) -> Tensor:
        """(K, N) logits, from the inputs without the particle's own category."""
        hidden = self.category_layers(inputs[:, : FEATURE_COUNT + 2 + len(CATEGORIES)])
        return _apply_transposed(self.category_head, hidden) + context_logits

    def compute_terms(self, jets: Jets, label: np.ndarray) -> Tensor:
        """(J, L) conditional log densities of each particle and then of stopping, padded with 0.

        The first term includes the density of the jet's pT. A jet of `max_particles` has no
        term for stopping, and represents all jets with that prefix.
        """
        if self.has_categories and not jets.has_particle_ids:
            raise JetgaugeError("these jets have no particle ids, and the surrogate describes them")
        jets, device = standardise_jets(jets, self.max_particles), self.device
        counts, firsts, indices = jets.counts, jets.offsets[:-1], np.arange(len(jets.pt))
        jet_index, starts = np.repeat(np.arange(len(jets)), counts), np.repeat(firsts, counts)
        z = jets.pt / jets.pt[starts]
        particles = np.stack([-np.log(z), jets.rapidity, jets.phi, z])
        features, nearest, vectors = describe_particles(
            particles, indices, starts, np.empty_like(z)
        )
        mean, deviation = self.pt_moments.tolist()
        jet_pt = (np.log(jets.sum_particles(jets.pt)) - mean) / deviation
        category = assign_categories(jets)
        categories = np.where(indices > starts, category[nearest], -1), category
        inputs = self.build_inputs(features, label[jet_index], jet_pt[jet_index], *categories)

        hidden = self.encoder(inputs)
        outputs = self.compute_step_outputs(_accumulate_within_jets(hidden, starts), inputs)
        is_last = np.append(starts[1:] > starts[:-1], True)
        positions = np.append(jets.rapidity + 1j * jets.phi, 0)
        gap = self.as_tensor(np.where(is_last, 0.1, np.diff(particles[0], append=0)))
        steps, axis = self.get_position_parameters(outputs, inputs, gap, vectors[1])
        emitters = self.compute_emitters(hidden, inputs, vectors[0])
        sums = sum_emitters(emitters, steps, positions, starts)
        gaps = self.get_gaps(outputs)
        emission = logsigmoid(-gaps.stop_logit) + gaps.compute_log_density(gap)
        emission = emission + self._compute_log_position(sums, axis, positions[1:] - vectors[1])
        log_weight, plateau = self.get_pt_mixture(self.as_tensor(label))
        first_terms = log_weight + plateau.compute_log_density(self.as_tensor(jet_pt))
        first_terms = first_terms.logsumexp(dim=0) - math.log(deviation)
        if self.has_categories:
            context_logits = outputs[4].roll(1, dims=1) * self.as_tensor(indices > starts)
            logits = self.compute_category_logits(inputs, context_logits).log_softmax(dim=0)
            terms = logits.gather(0, torch.as_tensor(category[None], device=device))[0]
            emission = emission + terms.roll(-1)
            first_terms = first_terms + terms[torch.as_tensor(firsts, device=device)]
        terms = logsigmoid(gaps.stop_logit).where(torch.as_tensor(is_last, device=device), emission)
        slots = torch.as_tensor(jet_index * counts.max() + indices - starts, device=device)
        padded = terms.new_zeros(len(jets) * counts.max()).index_copy(0, slots, terms)
        padded = torch.cat([first_terms[:, None], padded.view(len(jets), -1)], dim=1)
        return padded[:, : self.max_particles]

    def _compute_log_position(
        self, sums: Tensor, axis: AxisComponents, offset: np.ndarray
    ) -> Tensor:
        """(N,) log densities in rapidity and phi, at the complex `offset` from the centroid."""
        angle = np.maximum(np.abs(offset), MIN_ANGLE)
        x, y, log_angle = map(
            self.as_tensor, (offset.real / angle, offset.imag / angle, np.log(angle))
        )
        terms = compute_azimuth_density(x, y, axis.mean_x, axis.mean_y).log() - 2 * log_angle
        terms = terms + axis.logit + axis.plateau.compute_log_density(log_angle)
        log_intensity = torch.cat([terms, (sums[:1] + MIN_INTENSITY).log()]).logsumexp(dim=0)
        return log_intensity - (2 * math.pi * (sums[1] + axis.logit.exp().sum(dim=0))).log()


def _accumulate_within_jets(values: Tensor, starts: np.ndarray) -> Tensor:
    """The cumulative sums of (P, C) `values`, from each jet's row in the (P,) `starts`."""
    sums = pad(values.cumsum(dim=0, dtype=torch.float64), (0, 0, 1, 0))
    return (sums[1:] - sums.index_select(0, torch.as_tensor(starts, device=sums.device))).to(values)


def _build_layers(*widths: int) -> nn.Sequential:
    layers = (nn.Linear(*shape) for shape in pairwise(widths))
    return nn.Sequential(*(module for layer in layers for module in (layer, nn.SiLU())))


def _apply_transposed(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """(K, N) outputs. With a contiguous row for each, elementwise operations are faster."""
    return torch.addmm(layer.bias[:, None], layer.weight, inputs.T)


def _bound_scale(value: Tensor, maximum: float) -> Tensor:
    return MIN_SCALE + maximum * (2 * value).sigmoid()


def _compute_weight(logit: Tensor) -> Tensor:
    return logit.clamp(-MAX_LOGIT, MAX_LOGIT).exp()
