"""Jobs that make jet stores and their observables."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.io.columns import write_columns
from jetgauge.io.errors import add_error_context
from jetgauge.io.files import write_atomically
from jetgauge.jets.bundled import BUNDLED
from jetgauge.jets.container import Jets
from jetgauge.jets.formats.energyflow import to_padded
from jetgauge.jets.inputs import Input, Variation
from jetgauge.jets.observables import observables
from jetgauge.jets.readers import convert
from jetgauge.jets.spectra import restore_event_weights
from jetgauge.jets.splits import SPLITS, read_split_keys, select_stored_split
from jetgauge.jets.store import (
    iterate_store,
    read_jet_fields,
    read_provenance,
    read_store,
    write_store,
)
from jetgauge.settings import DEFAULT_SPECTRA, Splits


def download_dataset_file(file: str, url: str, checksum: str) -> None:
    from jetgauge.io.downloads import download_file

    print(f"downloading {url}")
    with redirect_stderr(sys.__stderr__):  # Progress is for the terminal, not the log.
        download_file(url, checksum, file)


def store_files(
    files: list[str | Input],
    store: str,
    min_pt: float,
    bundled: dict[str, str] | None = None,
    references: list[str] | None = None,
    reference_stores: Sequence[str] = (),
    requirements: dict[str, bool] | None = None,
    reweight_spectra: Sequence[str] = DEFAULT_SPECTRA,
    splits: Splits = Splits(),
) -> None:
    """`bundled` is a sample's name and checksum, since its path changes with the installation."""
    stores = None if references is None else dict(zip(references, reference_stores, strict=True))
    sources: list[Any] = [BUNDLED[bundled["name"]]] if bundled else list(files)
    convert(
        sources,
        store,
        min_pt,
        references=stores,
        reweight_spectra=reweight_spectra,
        splits=splits,
        **requirements or {"both_classes": True, "particles": True},
    )


def derive_sample(base_store: str, store: str, base_sample: str, variation: Variation) -> None:
    from jetgauge.jets.transforms import apply_variation

    keys = read_split_keys(base_store)

    def iterate_chunks() -> Iterator[Jets]:
        start = 0
        for jets in iterate_store(base_store):
            rows, start = slice(start, start + len(jets)), start + len(jets)
            jets = jets.add_jet_columns(**{name: values[rows] for name, values in keys.items()})
            with add_error_context(f"samples.{base_sample}"):
                yield apply_variation(jets, variation)

    provenance = {"base_sample": base_sample, "variation": asdict(variation)}
    write_store(store, iterate_chunks(), provenance | {"sample": read_provenance(base_store)})


def write_arrays(store: str, arrays: str) -> None:
    """In the order of the ids, which is random, so that any first rows are a fair sample."""
    jets = restore_event_weights(read_store(store))
    jets = jets[np.argsort(jets.id)]
    with add_error_context(store):
        particles = to_padded(jets)
    with write_atomically(arrays) as partial_file:
        np.savez_compressed(partial_file, X=particles, y=jets.label, weight=jets.weight)


def compute_observables(
    store: str, table: str, sample: str, splits: Splits, names: Sequence[str] = ()
) -> None:
    fields = read_jet_fields(store)
    split = np.full(len(fields["id"]), -1, np.int8)
    for split_index, name in enumerate(SPLITS):
        split[select_stored_split(store, splits, name)] = split_index
    is_used = split >= 0
    with add_error_context(f"observables of samples.{sample}"):
        rows = pd.concat(observables(jets, names) for jets in iterate_store(store, is_used))
    columns = {
        "id": fields["id"][is_used],
        "weight": fields["weight"][is_used],
        "split": split[is_used],
    }
    write_columns(table, "observables", columns | dict(rows), {"sample": sample, "splits": SPLITS})
