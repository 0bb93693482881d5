"""The limit paper's files (Zenodo 14023638): discretised jets, and their log-likelihoods."""

import zipfile
from collections.abc import Iterator

import numpy as np

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike
from jetgauge.io.tabular.base import Table
from jetgauge.jets.cells import build_cell_jets
from jetgauge.jets.columns.specs import resolve_selection
from jetgauge.jets.container import Jets, compute_offsets
from jetgauge.jets.grid import Grid
from jetgauge.jets.hashing import compute_splitmix64

CHUNK_JETS = 5_000
FRAME_KEY = "discretized"
GRID = Grid((-0.7602971186, 6.9062547684), 0.8)
AXES = ("PT", "Eta", "Phi")


def read_discretised(table: Table, label: int) -> Iterator[Jets]:
    axes = [resolve_selection(table, f"{axis}_{{}}") for axis in AXES]
    if len({axis.shape for axis in axes}) > 1:
        raise JetgaugeError("has different numbers of the columns PT_*, Eta_* and Phi_*")
    chunks = table.iterate_chunks([name for axis in axes for name in axis.names], CHUNK_JETS)
    for index, chunk in enumerate(chunks):
        bins = np.stack([axis.evaluate(chunk) for axis in axes], axis=2)
        yield _convert_to_jets(bins, label, index * CHUNK_JETS)


def _convert_to_jets(bins: np.ndarray, label: int, first_jet: int) -> Jets:
    """Convert (J, slots, 3) bins, with -1 as padding. The files' pT bins ascend; Grid's descend."""
    particle_mask = (bins != -1).any(axis=2)
    valid = ((bins >= 0) & (bins < GRID.shape) & (bins % 1 == 0)).all(axis=2)
    if (invalid_jets := (particle_mask & ~valid).any(axis=1) | ~particle_mask.any(axis=1)).any():
        raise JetgaugeError(
            f"jet {first_jet + invalid_jets.argmax()} is empty, or has a bin outside {GRID.shape}"
        )
    pt, eta, phi = np.moveaxis(bins.astype(np.int64), 2, 0)
    cells = np.ravel_multi_index((GRID.shape[0] - 1 - pt, eta, phi), GRID.shape, mode="clip")
    cells = np.sort(np.where(particle_mask, cells, GRID.size), axis=1)
    cells, offsets = cells[cells < GRID.size], compute_offsets(particle_mask.sum(axis=1))
    # Low-multiplicity jets repeat by chance, so the id includes the row. A duplicate in the same
    # row indicates files generated from the same seed.
    row = np.arange(first_jet, first_jet + len(bins), dtype=np.uint64)
    ids = compute_splitmix64(
        np.add.reduceat(compute_splitmix64(cells.astype(np.uint64)), offsets[:-1]) + row
    )
    labels = np.full(len(bins), label, np.int8)
    return build_cell_jets(GRID, cells, offsets, label=labels, weight=np.ones(len(bins)), id=ids)


def read_log_likelihoods(path: PathLike) -> tuple[np.ndarray, np.ndarray]:
    """Read the (J,) log-likelihoods and (J,) constituent counts of a results_*.npz file."""
    error_types = (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile)
    with add_error_context(path, *error_types), np.load(path, allow_pickle=False) as file:
        values, counts = (np.asarray(file[name], float).ravel() for name in ("probs", "n_const"))
        if len(values) != len(counts) or not len(values) or not (values <= 0).all():
            raise JetgaugeError(
                f"probs must hold a log-likelihood <= 0 for each of the {len(counts)} entries of "
                f"n_const; {(values <= 0).sum()} of its {len(values)} values are valid"
            )
    return values, counts
