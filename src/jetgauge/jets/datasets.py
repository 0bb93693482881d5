"""The public data sets: their files, and the subset that a study requires."""

import csv
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.inputs import Input

CATALOGUE = Path(__file__).parents[1] / "data" / "datasets.csv"


@dataclass(frozen=True)
class Dataset:
    record: int  # on Zenodo
    jets_per_file: int  # in each training file, or in each file if there is no official split

    @property
    def url(self) -> str:
        return f"https://zenodo.org/records/{self.record}/files"


DATASETS: Mapping[str, Dataset] = {
    "qg_pythia": Dataset(3164691, 100_000),
    "qg_pythia_bc": Dataset(3164691, 100_000),
    "qg_herwig": Dataset(3066475, 100_000),
    "qg_herwig_bc": Dataset(3066475, 100_000),
    "top": Dataset(2603256, 1_211_000),
    "jetclass": Dataset(6619768, 2_000_000),  # top and QCD are two of its ten classes
}


def list_published_files(dataset: str) -> list[Input]:
    with CATALOGUE.open(newline="") as file:
        return [
            Input(row["file"], split=row["split"] or None, checksum=row["checksum"])  # type: ignore[arg-type]
            for row in csv.DictReader(file)
            if row["dataset"] == dataset
        ]


def has_official_split(dataset: str) -> bool:
    return list_published_files(dataset)[0].split is not None


def select_required_files(dataset: str, jet_count: int | None) -> list[Input]:
    """Return the first files that contain `jet_count` jets, or all files for None.

    With an official split, `jet_count` counts training jets, and the other splits are included in
    full.
    """
    files = list_published_files(dataset)
    training_files = [file for file in files if file.split in (None, "train")]
    jets_per_file = DATASETS[dataset].jets_per_file
    if jet_count is not None and jet_count > len(training_files) * jets_per_file:
        raise JetgaugeError(
            f"{dataset} has {len(training_files) * jets_per_file} jets, and {jet_count} are needed"
        )
    required_files = (
        training_files
        if jet_count is None
        else training_files[: math.ceil(jet_count / jets_per_file)]
    )
    return required_files + [file for file in files if file not in training_files]
