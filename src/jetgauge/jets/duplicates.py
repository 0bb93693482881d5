"""Detection of jets that occur twice in a sample, and of particles that occur twice in a jet."""

from collections.abc import Sequence

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike
from jetgauge.jets.container import Jets


def reject_duplicate_jets(file_ids: Sequence[np.ndarray], paths: Sequence[PathLike]) -> None:
    """`file_ids` holds the jets' ids for each of `paths`."""
    ids, counts = np.concatenate(file_ids), list(map(len, file_ids))
    sorted_ids = np.sort(ids)
    duplicates = sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]]
    if len(duplicates):
        jet_indices = np.flatnonzero(ids == duplicates[0])[:2]
        file_indices = np.unique(np.searchsorted(np.cumsum(counts), jet_indices, "right"))
        raise JetgaugeError(
            f"{' and '.join(str(paths[index]) for index in file_indices)}: {len(duplicates)} jets "
            "appear more than once, so all uncertainties would be underestimated. Check whether "
            "the files overlap or share a seed"
        )


def reject_duplicate_particles(jets: Jets, path: PathLike, first_jet: int) -> None:
    """Raise if a jet has two particles of equal pT, rapidity and phi, unless by coincidence.

    Binned or coarsely rounded particles coincide by chance. Their pT values then recur in other
    particles too, which the pT of a copied particle does not.
    """
    # A jet's particles are sorted, so a copy follows its original.
    is_copy = np.zeros(len(jets.pt), bool)
    ties = np.flatnonzero(jets.pt[1:] == jets.pt[:-1])
    is_copy[ties + 1] = np.logical_and(*(x[ties] == x[ties + 1] for x in (jets.rapidity, jets.phi)))
    is_copy[jets.offsets[:-1]] = False
    if not is_copy.any():
        return
    values, counts = np.unique(jets.pt[~is_copy], return_counts=True)
    is_unique = counts[np.searchsorted(values, jets.pt[is_copy])] == 1
    if is_unique.mean() > 0.5:
        index = np.flatnonzero(is_copy)[is_unique.argmax()]
        jet = first_jet + np.searchsorted(jets.offsets, index, "right") - 1
        raise JetgaugeError(
            f"{path}: jet {jet} holds the same particle twice (pT {jets.pt[index]:g}); "
            "remove the copies"
        )
