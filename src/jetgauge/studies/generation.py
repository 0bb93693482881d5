"""Jobs that run event generators."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from jetgauge.generators import shards
from jetgauge.generators.request import Request
from jetgauge.io.errors import add_error_context
from jetgauge.jets.inputs import Input
from jetgauge.settings import Splits


@contextmanager
def _redirect_native_output() -> Iterator[None]:
    """Send file descriptor 1 to the log, since Pythia and FastJet print from C++."""
    terminal = os.dup(1)
    os.dup2(sys.stdout.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(terminal, 1)
        os.close(terminal)


def prepare_generator(setup: str, sample: str, request: Request) -> None:
    with add_error_context(f"samples.{sample}", OSError), _redirect_native_output():
        shards.prepare_generator(request, setup)


def generate_shard(
    setup: str, store: str, request: Request, label: int, seed: int, jet_count: int
) -> None:
    with _redirect_native_output():
        shards.generate_shard(request, setup, label, seed, jet_count, store)


def simulate_detector(store: str, file: Input, delphes_card: str, seed: int) -> None:
    from jetgauge.generators.delphes import simulate_file

    with _redirect_native_output():
        simulate_file(file, delphes_card, seed, store)


def store_shards(
    shard_stores: list[str],
    store: str,
    jet_count: int,
    min_pt: float,
    reweight_spectra: list[str],
    splits: Splits,
) -> None:
    shards.merge_shards(shard_stores, jet_count // 2, store, min_pt, reweight_spectra, splits)
