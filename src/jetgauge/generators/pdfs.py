"""Locating parton densities: installed LHAPDF sets, and the grids bundled with Pythia."""

import os
from collections.abc import Iterable
from importlib.metadata import distribution
from pathlib import Path

import yaml

from jetgauge.io.errors import JetgaugeError

# The PDF of Pythia's default tune, which can also be exported as an LHAPDF set.
BUNDLED_SET = "NNPDF23_lo_as_0130_qed"
_BUNDLED_INFO = {
    "Format": "lhagrid1",
    "DataVersion": 1,
    "NumMembers": 1,
    "Particle": 2212,
    "OrderQCD": 0,
    "FlavorScheme": "variable",
    "NumFlavors": 5,
    "ErrorType": "replicas",
    "ForcePositive": 1,
    "MZ": 91.1876,
    "MUp": 0.002,
    "MDown": 0.005,
    "MStrange": 0.1,
    "MCharm": 1.4,
    "MBottom": 4.75,
    "MTop": 175,
    "AlphaS_Type": "ode",
    "AlphaS_OrderQCD": 1,
    "AlphaS_MZ": 0.13,
    "AlphaS_Reference": 0.13,
    "AlphaS_MassReference": 91.1876,
}


def get_pythia_data_directory(name: str) -> Path:
    """Return the installed Pythia's data directory `name`: "pdfdata" or "xmldoc"."""
    files = distribution("pythia8mc").files or []
    data_file = next(file for file in files if file.parent.name == name)
    return Path(data_file.locate()).resolve().parent


def get_lhapdf_directories() -> list[Path]:
    search_path = os.environ.get("LHAPDF_DATA_PATH") or os.environ.get("LHAPATH") or ""
    return [Path(directory).resolve() for directory in search_path.split(":") if directory]


def get_grid_filename(name: str) -> str:
    return f"{name}_0000.dat"


def find_installed_grid(name: str, directories: Iterable[Path]) -> Path | None:
    """Return the grid file of the central member of the LHAPDF set `name`, if installed."""
    grids = (directory / name / get_grid_filename(name) for directory in directories)
    return next((grid for grid in grids if grid.is_file()), None)


def create_missing_pdf_error(name: str) -> JetgaugeError:
    return JetgaugeError(f"the PDF {name} is not installed; add its directory to LHAPDF_DATA_PATH")


def write_bundled_set(directory: Path, name: str = BUNDLED_SET) -> None:
    """Write BUNDLED_SET below `directory` as an LHAPDF set named `name`."""
    grid = (get_pythia_data_directory("pdfdata") / get_grid_filename(BUNDLED_SET)).read_text()
    x, scale, flavours = (line.split() for line in grid.split("---\n")[1].splitlines()[:3])
    ranges = {"XMin": float(x[0]), "XMax": 1, "QMin": float(scale[0]), "QMax": float(scale[-1])}
    info = {"SetDesc": f"{BUNDLED_SET} from Pythia", "Flavors": list(map(int, flavours))}
    set_directory = directory / name
    set_directory.mkdir(parents=True)
    (set_directory / get_grid_filename(name)).write_text(grid)
    text = yaml.safe_dump(info | ranges | _BUNDLED_INFO, default_flow_style=None, width=1000)
    (set_directory / f"{name}.info").write_text(text)
