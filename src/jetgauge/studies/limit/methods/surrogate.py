"""Training a surrogate."""

from dataclasses import asdict, replace

from jetgauge.io.errors import add_error_context
from jetgauge.jets.splits import select_stored_split
from jetgauge.jets.store import read_provenance
from jetgauge.settings import Hardware, Surrogate
from jetgauge.studies.limit.views import View, read_grid
from jetgauge.training import generative


def train_model(
    store: str,
    grid: str,
    model: str,
    view: View,
    settings: Surrogate,
    seed: int,
    hardware: Hardware,
    size_reference: str | None = None,
) -> None:
    """With `size_reference`, it trains on no more jets than that surrogate had."""
    if size_reference:
        available = select_stored_split(store, view.splits, "train").sum()
        size = min(
            available, generative.load_surrogate(size_reference, hardware).provenance["jets"]
        )
        view = replace(view, splits=replace(view.splits, train=int(size)))
    cell_grid = read_grid(grid)
    jets, validation = (
        view.open_split(store, cell_grid, split) for split in ("train", "validation")
    )
    with add_error_context(store):
        pair = generative.train_surrogate(jets, validation, cell_grid, settings, seed, hardware)
    pair.provenance |= {"view": asdict(view), "sample": read_provenance(store)}
    generative.save_surrogate(pair, model)
