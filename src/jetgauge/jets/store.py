"""The HDF5 jet store. It is written and read in chunks, so memory use is bounded."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

import h5py
import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike
from jetgauge.io.hdf5 import create_hdf5, open_hdf5, read_checksum, report_damage
from jetgauge.io.headers import create_format_header
from jetgauge.jets.container import (
    INTERNAL_COLUMNS,
    JET_FIELDS,
    PARTICLE_FIELDS,
    Jets,
    ParticleType,
    compute_offsets,
    concatenate_jets,
)
from jetgauge.jets.grid import Grid

log = logging.getLogger(__name__)

FORMAT = ("jets", 2)  # Version 1 has no named columns, no classes and no checksum.
CHUNK_JETS = 20_000
_DATASET_OPTIONS = {"shape": (0,), "maxshape": (None,), "chunks": (8192,), "fletcher32": True}


def write_store(
    path: PathLike,
    chunks: Iterable[Jets],
    provenance: Mapping[str, Any],
    get_overrides: Callable[[], Mapping[str, np.ndarray]] = dict,
) -> int:
    """Write the chunks and return the number of jets.

    `get_overrides` returns (J,) jet fields and columns that join or replace the chunks'. It is
    called after the last chunk, and `provenance` is read after that, so both may depend on them.
    """
    with create_hdf5(path) as file:
        file.attrs.update(create_format_header(*FORMAT))
        file.require_group("jets").create_dataset("id", dtype=np.uint64, **_DATASET_OPTIONS)
        grids, class_sets, column_sets = set(), set(), []
        open_datasets = {"jets/id": file["jets/id"]}  # Closing one would flush its chunk cache.
        for jets in filter(len, chunks):
            grids.add(jets.grid)
            class_sets.add(tuple(jets.classes.items()))
            datasets = _list_datasets(jets, "particle_columns/mass" in file)
            column_sets.append(set(datasets))
            stop_index = {"jet": len(file["jets/id"]) + len(jets), "particle": len(jets.pt)}
            stop_index["particle"] += len(file.get("particles/pt", ()))
            for name, values in datasets.items():
                if name not in open_datasets:
                    open_datasets[name] = file.create_dataset(
                        name, dtype=values.dtype, **_DATASET_OPTIONS
                    )
                dataset, stop = open_datasets[name], stop_index[_get_level(name)]
                start = len(dataset)
                dataset.resize(stop, axis=0)
                if start < stop - len(values):
                    # Earlier chunks lacked this column. They are massless, or it is dropped below.
                    dataset[start : stop - len(values)] = 0
                dataset[stop - len(values) :] = values
        jet_count = len(file["jets/id"])
        if jet_count == 0:
            raise JetgaugeError(f"no jets to write to {path}")
        incomplete = set.union(*column_sets) - set.intersection(*column_sets)
        for name in sorted(incomplete - {"particle_columns/mass"}):
            log.warning("dropping the column %s, which not all files have", name.partition("/")[2])
            del file[name]
        if len(class_sets) == 1 and (classes := class_sets.pop()):
            file.attrs["classes"] = json.dumps(dict(classes))
        else:
            del file["jet_columns/class_index"]
        for name, values in get_overrides().items():
            dataset_name = f"{'jets' if name in JET_FIELDS else 'jet_columns'}/{name}"
            if dataset_name not in file:
                dataset = file.create_dataset(dataset_name, dtype=values.dtype, **_DATASET_OPTIONS)
                dataset.resize(jet_count, axis=0)
            file[dataset_name][:] = values
        if len(grids) == 1 and (grid := grids.pop()):
            file.attrs["grid"] = json.dumps(asdict(grid))
        # A dataset, since an attribute cannot hold the cards and checksums of a large sample.
        file["provenance"] = json.dumps(provenance)
    return jet_count


def _get_level(dataset_name: str) -> str:
    return "jet" if dataset_name.startswith("jet") else "particle"


def _list_datasets(jets: Jets, requires_mass: bool) -> dict[str, np.ndarray]:
    """Return the values of `jets` by dataset name."""
    datasets = {"jets/counts": jets.counts.astype(np.int32)}
    for group, fields in (("particles", PARTICLE_FIELDS), ("jets", JET_FIELDS)):
        for name, dtype in fields.items():
            datasets[f"{group}/{name}"] = np.asarray(getattr(jets, name), dtype)
    for name in (*jets.particle_columns, *["mass"] * requires_mass):
        datasets[f"particle_columns/{name}"] = jets.get_particle_column(name)
    for name in (*INTERNAL_COLUMNS, *jets.jet_columns):
        datasets[f"jet_columns/{name}"] = jets.get_jet_column(name)
    return datasets


def _open_store(path: PathLike) -> AbstractContextManager[h5py.File]:
    return open_hdf5(path, *FORMAT, check_version_1=_check_version_1)


def _check_version_1(file: h5py.File) -> None:
    """Raise unless the datasets have their types and consistent lengths."""
    counts = file["jets/counts"][:]
    for group, fields, length in (
        ("jets", JET_FIELDS, len(counts)),
        ("particles", PARTICLE_FIELDS, int(counts.sum())),
    ):
        for name, dtype in fields.items():
            dataset = file[group][name]
            if not dataset.fletcher32 or (dataset.dtype, dataset.shape) != (dtype, (length,)):
                raise JetgaugeError(
                    f"the file is damaged: {group}/{name} is not {length} values of "
                    f"{np.dtype(dtype)} with a checksum"
                )


def is_store(path: PathLike) -> bool:
    """Return whether jetgauge wrote this HDF5 file."""
    if read_checksum(path) is not None:
        return True
    with report_damage(), h5py.File(path, "r", driver="stdio", locking=False) as file:
        return "format_version" in file.attrs


def read_provenance(path: PathLike) -> dict[str, Any]:
    with _open_store(path) as file:
        return json.loads(file["provenance"][()])


def read_jet_fields(path: PathLike) -> dict[str, np.ndarray]:
    """Read the label, weight and id of every jet, but no particles."""
    with _open_store(path) as file:
        return {name: file["jets"][name][:] for name in JET_FIELDS}


def read_jet_columns(path: PathLike, *names: str) -> dict[str, np.ndarray]:
    """Read those of the jet columns `names` that the store has."""
    with _open_store(path) as file:
        columns = file.get("jet_columns", {})
        return {name: columns[name][:] for name in names if name in columns}


def read_offsets(path: PathLike) -> np.ndarray:
    """Read the (J + 1,) offsets of the jets into the store's particle arrays."""
    with _open_store(path) as file:
        return compute_offsets(file["jets/counts"][:])


def has_stored_particle_ids(path: PathLike) -> bool:
    with _open_store(path) as file:
        types, size = file["particles/kind"], 100 * CHUNK_JETS
        chunks = (types[start : start + size] for start in range(0, len(types), size))
        return not any(ParticleType.UNKNOWN in chunk for chunk in chunks)


def _create_range_reader(file: h5py.File) -> Callable[[slice, np.ndarray], Jets]:
    """Return a function that reads the jets in a range of rows, given their store offsets."""
    grid = Grid.from_dict(json.loads(file.attrs["grid"])) if "grid" in file.attrs else None
    particles = {name: file["particles"][name] for name in PARTICLE_FIELDS}
    jets = {name: file["jets"][name] for name in JET_FIELDS}
    particle_columns, jet_columns = (
        dict(file.get(group, {})) for group in ("particle_columns", "jet_columns")
    )
    classes = json.loads(file.attrs.get("classes", "{}"))
    return lambda rows, offsets: Jets(
        particle_columns={
            name: x[offsets[0] : offsets[-1]] for name, x in particle_columns.items()
        },
        jet_columns={name: values[rows] for name, values in jet_columns.items()},
        classes=classes,
        offsets=offsets - offsets[0],
        **{name: values[offsets[0] : offsets[-1]] for name, values in particles.items()},
        **{name: values[rows] for name, values in jets.items()},
        grid=grid,
    )


def read_ranges(path: PathLike, offsets: np.ndarray, ranges: Iterable[slice]) -> Iterator[Jets]:
    """Yield the jets of each range of rows. `offsets` is the result of `read_offsets`."""
    with _open_store(path) as file:
        read_range = _create_range_reader(file)
        for rows in ranges:
            yield read_range(rows, offsets[rows.start : rows.stop + 1])


def iterate_store(path: PathLike, jet_mask: np.ndarray | None = None) -> Iterator[Jets]:
    """Yield the stored jets in chunks, in order, optionally filtered by the (J,) `jet_mask`."""
    with _open_store(path) as file:
        read_range, particle_offset = _create_range_reader(file), 0
        for start in range(0, len(file["jets/id"]), CHUNK_JETS):
            rows = slice(start, start + CHUNK_JETS)
            offsets = particle_offset + compute_offsets(file["jets/counts"][rows])
            particle_offset = offsets[-1]
            if jet_mask is None:
                yield read_range(rows, offsets)
            elif jet_mask[rows].any():
                yield read_range(rows, offsets)[jet_mask[rows]]


def read_store(path: PathLike, jet_mask: np.ndarray | None = None) -> Jets:
    return concatenate_jets(iterate_store(path, jet_mask))
