"""Sharded generation of a sample: one set-up, independent shards, and a merge."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from jetgauge.generators.request import SHOWER, Request
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike, write_atomically
from jetgauge.jets.container import Jets, concatenate_jets
from jetgauge.jets.readers import merge_into_store
from jetgauge.jets.store import iterate_store, read_provenance, write_store
from jetgauge.settings import Splits

SETUP_FILE = "setup.json"
MAX_EVENTS_PER_JET = 5_000  # above this ratio a shard raises an error instead of running on


def prepare_generator(request: Request, setup_directory: PathLike) -> None:
    """Run the set-up that all shards share, such as Sherpa's integration, in `setup_directory`."""
    with write_atomically(setup_directory) as partial_directory:
        partial_directory.mkdir()
        if request.generator == SHOWER:
            metadata = _import_generator(request).describe_shower(request.build_shower_settings())
        else:
            metadata = _prepare_events(request, partial_directory)
        (partial_directory / SETUP_FILE).write_text(json.dumps(metadata, indent=2))


def generate_shard(
    request: Request, setup_directory: PathLike, label: int, seed: int, count: int, output: PathLike
) -> None:
    """Write to `output` a store of the first `count` jets with `label` generated from `seed`."""
    chunks: Iterable[Jets]
    if request.generator == SHOWER:
        settings, cut_flow = request.build_shower_settings(), {"jets": count}
        chunks = _import_generator(request).iterate_jets(count, seed, settings, [label])
    else:
        with add_error_context(output, OSError):
            chunks, cut_flow = _generate_event_jets(request, setup_directory, label, seed, count)
    setup = json.loads((Path(setup_directory) / SETUP_FILE).read_text())
    metadata = {"channel": request.channels[label], "label": label, "seed": seed}
    write_store(output, chunks, {"generator": setup, **metadata, "cut_flow": cut_flow})


def _prepare_events(request: Request, setup_directory: Path) -> dict[str, Any]:
    metadata: dict[str, Any] = {"name": request.generator, "process": request.process}
    metadata["cuts"] = asdict(request.jet_cuts)
    if request.delphes_card:
        from jetgauge.generators.delphes import describe_detector

        metadata["detector"] = describe_detector(request.delphes_card)
    return metadata | _import_generator(request).prepare_run(request, setup_directory)


def _generate_event_jets(
    request: Request, setup_directory: PathLike, label: int, seed: int, count: int
) -> tuple[list[Jets], dict[str, int]]:
    """Return the jets as one chunk, and the cut-flow."""
    from jetgauge.jets.events import CutFlow, select_leading_jets

    channel, cut_flow, parts = request.channels[label], CutFlow(), []
    generator = _import_generator(request)
    with closing(
        generator.generate_events(request, Path(setup_directory), channel, seed)
    ) as events:
        if request.delphes_card:
            from jetgauge.generators.delphes import simulate_detector

            events = simulate_detector(events, request.delphes_card, seed)
        for jets in select_leading_jets(events, request.jet_cuts, label, cut_flow, count):
            parts.append(jets)
            if cut_flow["events"] >= MAX_EVENTS_PER_JET * (min(cut_flow.values()) + 1):
                raise JetgaugeError(f"too few jets pass the cuts ({cut_flow})")
    return [concatenate_jets(parts)], cut_flow


def merge_shards(
    shards: Sequence[PathLike],
    per_class: int,
    output: PathLike,
    min_pt: float,
    reweight_spectra: Sequence[str],
    splits: Splits,
) -> int:
    """Merge the first `per_class` jets of each class into one store. Returns the jet count."""
    remaining_counts = [per_class, per_class]
    cut_flows: dict[str, Counter] = {}

    def iterate_first_jets(shard: PathLike, label: int) -> Iterator[Jets]:
        for jets in iterate_store(shard):
            selected = jets[: remaining_counts[label]]
            remaining_counts[label] -= len(selected)
            yield selected

    parts = []
    for shard in shards:
        entry = read_provenance(shard)
        setup = entry.pop("generator")
        cut_flows.setdefault(entry["channel"], Counter()).update(entry["cut_flow"])
        parts.append((shard, entry, iterate_first_jets(shard, entry["label"])))
    return merge_into_store(
        parts,
        output,
        min_pt,
        both_classes=True,
        reweight_spectra=reweight_spectra,
        splits=splits,
        generator=setup,
        cut_flow=cut_flows,
    )


def _import_generator(request: Request) -> ModuleType:
    return import_module(f"jetgauge.generators.{request.generator}")
