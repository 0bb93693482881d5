"""Per-jet results on disk: named arrays and a JSON header in one HDF5 file."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from jetgauge.io.files import PathLike
from jetgauge.io.hdf5 import create_hdf5, open_hdf5
from jetgauge.io.headers import create_format_header

# Version 1 has no checksum.
VERSIONS = {"scores": 2, "observables": 2, "weights": 2, "likelihoods": 2, "joint outputs": 2}


def write_columns(
    path: PathLike, format_name: str, columns: Mapping[Any, Any], header: Mapping[str, Any]
) -> None:
    """Write `columns` and `header` atomically. `format_name` is a key of VERSIONS."""
    with create_hdf5(path, track_order=True) as file:
        file.attrs.update(
            create_format_header(format_name, VERSIONS[format_name]), header=json.dumps(header)
        )
        for name, values in columns.items():
            file[name] = np.asarray(values)


def read_columns(path: PathLike, format_name: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the columns and the header of a file in the format `format_name`."""
    with open_hdf5(path, format_name, VERSIONS[format_name]) as file:
        return {name: file[name][:] for name in file}, json.loads(file.attrs["header"])
