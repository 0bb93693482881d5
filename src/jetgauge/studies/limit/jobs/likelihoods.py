"""Jobs that sample jets from a surrogate, and compute the likelihoods of jets."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from jetgauge.io.columns import write_columns
from jetgauge.jets.container import JET_FIELDS, Jets
from jetgauge.jets.store import write_store
from jetgauge.jets.streaming import iterate_chunks
from jetgauge.settings import Hardware
from jetgauge.studies.limit.views import View
from jetgauge.surrogates.pair import SurrogatePair
from jetgauge.training import generative


def _build_columns(jets: Jets, log_likelihood: np.ndarray) -> dict[str, np.ndarray]:
    return {name: getattr(jets, name) for name in JET_FIELDS} | {"log_likelihood": log_likelihood}


def _write_likelihoods(
    path: str,
    pair: SurrogatePair,
    parts: list[dict[str, np.ndarray]],
    constituents: list[int],
    **metadata: Any,
) -> None:
    columns = {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}
    header = {
        "constituents": [pair.settings.max_particles, *constituents],
        "training_size": pair.provenance["jets"],
        "halves_of": pair.provenance["view"]["halves_of"],
        "settings": asdict(pair.settings),
    }
    write_columns(path, "likelihoods", columns, header | metadata)


def _compute_likelihoods(
    pair: SurrogatePair, chunks: Iterable[Jets], constituents: list[int]
) -> list[dict[str, np.ndarray]]:
    return [
        _build_columns(
            jets,
            np.stack([pair.compute_log_likelihood(jets, label, constituents) for label in (0, 1)]),
        )
        for jets in chunks
    ]


def sample_shard(
    model: str, store: str, likelihoods: str, shard: dict[str, Any], hardware: Hardware
) -> None:
    pair, parts = generative.load_surrogate(model, hardware), []

    def iterate_samples() -> Iterator[Jets]:
        for jets, log_likelihood in pair.sample(shard["per_class"], shard["seed"]):
            parts.append(_build_columns(jets, log_likelihood[:, None]))
            yield jets

    metadata = {name: value for name, value in shard.items() if value is not None}
    write_store(store, iterate_samples(), metadata | {"surrogate": asdict(pair.settings)})
    _write_likelihoods(likelihoods, pair, parts, [])


def score_likelihoods(
    model: str,
    store: str,
    likelihoods: str,
    view: View,
    constituents: list[int],
    names: dict[str, str],
    hardware: Hardware,
) -> None:
    """`names` holds the `train` and `test` samples and the `split`."""
    pair = generative.load_surrogate(model, hardware)
    chunks = iterate_chunks(view.open_split(store, pair.grid, names["split"]))
    _write_likelihoods(
        likelihoods, pair, _compute_likelihoods(pair, chunks, constituents), constituents, **names
    )


def estimate_optimum(
    model: str,
    likelihoods: str,
    jet_count: int,
    seed: int,
    constituents: list[int],
    hardware: Hardware,
) -> None:
    """The likelihoods of fresh jets from the surrogate itself, which are not kept."""
    pair = generative.load_surrogate(model, hardware)
    parts = _compute_likelihoods(
        pair, (batch for batch, _ in pair.sample_jets(jet_count // 2, seed)), constituents
    )
    _write_likelihoods(likelihoods, pair, parts, constituents, train="", test="", split="test")
