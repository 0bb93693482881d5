"""Protection of existing files: an output replaces only an earlier output of the same format."""

import pickletools
import re
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike
from jetgauge.io.score_tables import is_score_table


def _is_jet_store(path: Path) -> bool:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        return str(file.attrs.get("format")) == "jetgauge jets"


def _is_checkpoint(header: str, path: Path) -> bool:
    """The opcodes of `torch.save`'s pickle are parsed, never executed."""
    with zipfile.ZipFile(path) as archive:
        pickles = (archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl"))
        opcodes = pickletools.genops(next(pickles, b"."))
        return any(argument == header for _, argument, _ in opcodes)


def _match_prefix(pattern: bytes) -> Callable[[Path], bool]:
    def has_prefix(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern, file.read(100), re.DOTALL) is not None

    return has_prefix


FORMAT_TESTS: dict[str, Callable[[Path], bool]] = {
    "jet store": _is_jet_store,
    "model": partial(_is_checkpoint, "jetgauge model"),
    "surrogate": partial(_is_checkpoint, "jetgauge surrogate"),
    "table of observables": _match_prefix(rb"(label,)?pt,rapidity,phi,n_pf,"),
    "table of scores": is_score_table,
    "ONNX model": _match_prefix(rb"\x08.\x12\x08jetgauge"),  # ir_version, then producer_name
    "preprocess.json": _match_prefix(rb'{\s*"output_names": \[\s*"signal",\s*"background"\s*]'),
    "ONNX description": _match_prefix(rb'{\s*"format": "jetgauge onnx description"'),
}


def check_replaceable(path: PathLike, format_name: str, inputs: Iterable[PathLike] = ()) -> None:
    """Raise unless `path` is missing, empty, or a `format_name` that jetgauge wrote.

    It also must not be one of `inputs`, under any name.
    """
    path = Path(path)
    if path.resolve() in [Path(input_path).resolve() for input_path in inputs]:
        raise JetgaugeError(f"the output {path} would overwrite an input")
    if not path.exists():
        return
    with suppress(Exception):  # A library may raise any exception for a damaged file.
        if path.is_file() and (not path.stat().st_size or FORMAT_TESTS[format_name](path)):
            return
    raise JetgaugeError(
        f"{path} exists and is not a jetgauge {format_name}; delete it or choose another output"
    )
