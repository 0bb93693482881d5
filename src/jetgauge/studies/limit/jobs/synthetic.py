"""The job that joins a surrogate's shards into a sample. It loads no torch."""

import numpy as np

from jetgauge.io.columns import read_columns, write_columns
from jetgauge.jets.readers import merge_into_store
from jetgauge.jets.store import iterate_store, read_provenance


def store_synthetic_sample(
    shards: list[str], shard_likelihoods: list[str], store: str, likelihoods: str, origin: str
) -> None:
    sources = []
    for shard in shards:
        entry = read_provenance(shard)
        settings = entry.pop("surrogate")
        sources.append((shard, entry, iterate_store(shard)))
    merge_into_store(sources, store, 0, both_classes=True, surrogate={"sample": origin, **settings})
    parts, headers = zip(
        *(read_columns(path, "likelihoods") for path in shard_likelihoods), strict=True
    )
    columns = {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}
    write_columns(likelihoods, "likelihoods", columns, headers[0])
