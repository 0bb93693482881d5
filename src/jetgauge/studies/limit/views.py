"""A sample as the limit study sees it: binned or standardised, truncated, and streamed."""

import json
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from jetgauge.io.errors import add_error_context
from jetgauge.io.files import write_atomically
from jetgauge.jets.cascades import standardise_jets
from jetgauge.jets.cells import bin_jets, fit_grid
from jetgauge.jets.container import Jets
from jetgauge.jets.grid import Grid
from jetgauge.jets.splits import assign_folds, open_split, select_stored_split
from jetgauge.jets.streaming import WINDOW_JETS, AnyJets, open_jets
from jetgauge.settings import Splits


def write_grid(
    store: str, grid: str, splits: Splits, radius: float | None, model: str = "tokenised"
) -> None:
    """The continuous `model` has no grid, and its file holds null."""
    fields = None
    if model == "tokenised":
        jets = open_split(store, splits, "train").sample(WINDOW_JETS)
        fields = asdict(fit_grid(jets, radius))
    with write_atomically(grid) as partial_file:
        partial_file.write_text(json.dumps(fields))


def read_grid(path: str) -> Grid | None:
    fields = json.loads(Path(path).read_text())
    return fields and Grid.from_dict(fields)


def represent_jets(grid: Grid | None, jets: Jets, max_particles: int) -> Jets:
    """Return `jets` with exactly the information that the surrogate's likelihood uses."""
    return bin_jets(grid, jets, max_particles) if grid else standardise_jets(jets, max_particles)


@dataclass(frozen=True)
class View:
    splits: Splits
    particles: int  # the number of leading particles that each jet keeps
    halves_of: int | None = None  # a class whose two halves take the labels 0 and 1

    def open_split(self, store: str, grid: Grid | None, split: str) -> AnyJets:
        transform = partial(represent_jets, grid, max_particles=self.particles)
        jet_mask = select_stored_split(store, self.splits, split)
        with add_error_context(store):
            jets = open_jets(store, jet_mask, transform)
        if self.halves_of is None:
            return jets
        class_jets = jets.select_subset(jets.label == self.halves_of)
        return class_jets.relabel(assign_folds(class_jets.id, 2, self.splits.seed))
