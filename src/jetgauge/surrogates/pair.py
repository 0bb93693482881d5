"""The densities of both classes, with likelihood evaluation and sampling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.cells import build_cell_jets
from jetgauge.jets.container import Jets
from jetgauge.jets.grid import Grid
from jetgauge.jets.hashing import compute_splitmix64
from jetgauge.settings import Surrogate
from jetgauge.surrogates import sampling
from jetgauge.surrogates.continuous.density import ContinuousDensity
from jetgauge.surrogates.continuous.sampling import BATCH_JETS, sample_cascades
from jetgauge.surrogates.density import Density


@dataclass
class SurrogatePair:
    grid: Grid | None  # None for the continuous model
    settings: Surrogate
    networks: nn.ModuleList  # a density for both classes, or one for each
    provenance: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def create_untrained(
        cls, grid: Grid | None, settings: Surrogate, has_categories: bool = False
    ) -> Self:
        """With `has_categories`, the continuous model describes particle types and charges."""
        if (grid is None) != (settings.model == "continuous"):
            raise JetgaugeError(f"a surrogate with model = {settings.model} cannot have {grid=}")
        networks = (
            Density(grid, settings) if grid else ContinuousDensity(settings, has_categories)
            for _ in range(1 if settings.classes == "conditional" else 2)
        )
        return cls(grid, settings, nn.ModuleList(networks))

    def get_density(self, label: int) -> Any:
        return self.networks[label % len(self.networks)]

    @torch.inference_mode()
    def compute_log_likelihood(
        self, jets: Jets, label: int, prefix_lengths: Sequence[int] = ()
    ) -> np.ndarray:
        """(1 + len(prefix_lengths), J) log p(jet | label): of whole jets, then of each prefix.

        The first n factors of the product are the exact marginal probability of n particles.
        """
        density, max_particles = self.get_density(label), self.settings.max_particles
        order = np.argsort(jets.counts, kind="stable")
        token_counts = np.minimum(jets.counts[order] + 1, max_particles)
        batch_index = np.cumsum(token_counts) // density.batch_tokens
        lengths = np.array([max_particles, *prefix_lengths])
        result = np.empty((len(lengths), len(jets)))
        for indices in np.split(order, np.flatnonzero(np.diff(batch_index)) + 1):
            terms = density.compute_terms(jets[indices], np.full(len(indices), label))
            sums = terms.cumsum(dim=1, dtype=torch.float64).cpu().numpy()
            result[:, indices] = sums[:, np.minimum(lengths, sums.shape[1]) - 1].T
        return result

    def sample_jets(self, per_class: int, seed: int) -> Iterator[tuple[Jets, np.ndarray | None]]:
        """Yield single-class batches of jets, with (J,) log-likelihoods if sampling gives them.

        Two sampled jets may be identical, so ids are derived from `seed` and not from the content.
        """
        density = self.get_density(0)
        generator = torch.Generator(density.device).manual_seed(seed)
        salt = compute_splitmix64(np.array([seed], np.uint64))
        batch_size = (
            sampling.choose_batch_size(density) if self.grid else BATCH_JETS[density.device.type]
        )
        for start, label in product(range(0, per_class, batch_size), (0, 1)):
            density, size = self.get_density(label), min(batch_size, per_class - start)
            counters = (2 * np.arange(start, start + size) + label).astype(np.uint64)
            ids, labels = compute_splitmix64(salt + counters), np.full(size, label, np.int8)
            if self.grid is None:
                yield replace(sample_cascades(density, label, size, generator), id=ids), None
                continue
            cells, offsets, log_likelihood = sampling.sample_cells(density, label, size, generator)
            jets = build_cell_jets(
                self.grid, cells, offsets, label=labels, weight=np.ones(size), id=ids
            )
            yield jets, log_likelihood

    def sample(self, per_class: int, seed: int) -> Iterator[tuple[Jets, np.ndarray]]:
        """The jets of `sample_jets`, with their (2, J) log-likelihoods under labels 0 and 1."""
        for jets, same_class in self.sample_jets(per_class, seed):
            rows = [
                same_class
                if label == jets.label[0] and same_class is not None
                else self.compute_log_likelihood(jets, label)[0]
                for label in (0, 1)
            ]
            yield jets, np.stack(rows)
