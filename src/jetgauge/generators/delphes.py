"""The detector stage: Delphes turns final states into the objects that jets are clustered from.

Delphes runs as a program on a fixed number of events at a time, since its ROOT file can be read
only after it has exited.
"""

import hashlib
import io
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import batched
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from jetgauge.generators.delphes_cards import find_card, find_program, get_version
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike, compute_checksum
from jetgauge.jets.build import MAX_RAPIDITY
from jetgauge.jets.container import Jets, compute_offsets
from jetgauge.jets.events import CutFlow, Events, check_momenta
from jetgauge.jets.formats.hepmc import read_hepmc
from jetgauge.jets.inputs import Cuts, Input
from jetgauge.jets.particles import find_invisible_particles
from jetgauge.jets.readers import FORMAT_TITLES, detect_format, merge_into_store

BATCHES_PER_RUN = 5
NEUTRAL_HADRON_ID = 130  # Delphes gives these deposits the id 0.
CARD_LINK, WRAPPER_FILE = "jetgauge-card.tcl", "jetgauge-wrapper.tcl"
# It runs the card up to its jet finder, and writes that one's input. No user's text enters it.
WRAPPER_CARD = f"""
source {CARD_LINK}
set MaxEvents 0
set SkipEvents 0
set modules $ExecutionPath
set ExecutionPath {{}}
foreach name $modules {{
  if {{![string compare $name FastJetFinder]}} break
  add ExecutionPath $name
}}
if {{[llength $modules] == [llength $ExecutionPath]}} {{
  error "ERROR: ExecutionPath has no module named FastJetFinder"
}}
add ExecutionPath ConstituentWriter
module TreeWriter ConstituentWriter {{
  add Branch $::FastJetFinder::InputArray Constituent ParticleFlowCandidate
}}
"""


def describe_detector(card: str) -> dict[str, str]:
    """Return the provenance of `card`. Raises unless Delphes can run it on an event."""
    pion = Events(np.array([1]), np.array([[50, 0, 0, 50.0002]]), np.array([211]), np.ones(1))
    list(simulate_detector([pion], card, seed=0))
    path = find_card(card)
    return {"version": get_version(), "card": path.name, "sha256": compute_checksum(path)}


def simulate_file(source: Input, card: str, seed: int, output: PathLike) -> None:
    """Write to `output` a store of the detector-level jets of a HepMC file."""
    detector, cut_flow = describe_detector(card) | {"seed": seed}, CutFlow()
    entry: dict[str, Any] = {
        "name": Path(source.path).name,
        "sha256": compute_checksum(source.path),
    }
    entry |= {"cuts": asdict(source.cuts or Cuts()), "weight": source.weight, "cut_flow": cut_flow}

    def iterate_jets() -> Iterator[Jets]:
        with add_error_context(source.path, OSError):
            if (file_format := detect_format(source.path)) != "events":
                raise JetgaugeError(
                    f"is {FORMAT_TITLES[file_format]}, but delphes_card needs HepMC events"
                )
            yield from read_hepmc(source, cut_flow, lambda x: simulate_detector(x, card, seed))

    parts = [(source.path, entry, iterate_jets())]
    merge_into_store(parts, output, min_pt=0, detector=detector)


def simulate_detector(batches: Iterable[Events], card: str, seed: int) -> Iterator[Events]:
    """Yield `batches` with reconstructed particles. The weights, numbers and decays are kept."""
    event_count = 0
    for group in batched(batches, BATCHES_PER_RUN, strict=False):
        first_event = event_count
        for events in group:
            check_momenta(events, event_count)
            event_count += len(events.counts)
        text = format_hepmc3(group)
        with add_error_context(f"delphes_card {card}"):
            particles = _run_delphes(text, find_card(card), compute_run_seed(text, seed))
            if len(particles) != event_count - first_event:
                raise JetgaugeError(
                    f"Delphes wrote {len(particles)} of {event_count - first_event} events"
                )
        for events in group:
            yield _replace_particles(events, particles[: len(events.counts)])
            particles = particles[len(events.counts) :]


def compute_run_seed(text: bytes, seed: int) -> int:
    """Other events get other random numbers. The result is never 0, which selects a random seed."""
    digest = hashlib.sha256(b"%d " % seed + text).digest()
    return 1 + int.from_bytes(digest) % (2**31 - 1)


def format_hepmc3(batches: Iterable[Events]) -> bytes:
    """Return the visible particles as HepMC3 events, with every particle starting at the origin."""
    text = io.BytesIO()
    for events in batches:
        mass = np.sqrt(np.maximum(events.momenta**2 @ [-1, -1, -1, 1], 0))
        rows = np.column_stack([events.pdg_id, events.momenta, mass])
        is_visible, ends = ~find_invisible_particles(events.pdg_id), np.cumsum(events.counts)[:-1]
        for particles, mask in zip(np.split(rows, ends), np.split(is_visible, ends), strict=True):
            count = int(mask.sum())
            values = np.column_stack([np.arange(count) + 2, particles[mask]])
            # Delphes never finishes an event without particles, so each has a beam.
            text.write(b"E 0 0 %d\nU GEV MM\nP 1 0 2212 0 0 1 2 1 4\n" % (count + 1))
            text.write(b"P %d 0 %d %.9g %.9g %.9g %.9g %.6g 1\n" * count % (*values.flat,))
    return text.getvalue()


def _run_delphes(text: bytes, card: Path, seed: int) -> ak.Array:
    """Return each event's list of reconstructed particles."""
    with tempfile.TemporaryDirectory() as name:
        # `source` looks beside the wrapper, so the card's directory is mirrored there.
        card_directory, input_file, output_file = (Path(name, x) for x in ("cards", "in", "out"))
        card_directory.mkdir()
        for path in card.absolute().parent.iterdir():
            if path.name not in (CARD_LINK, WRAPPER_FILE):
                (card_directory / path.name).symlink_to(path)
        (card_directory / CARD_LINK).symlink_to(card.absolute())
        wrapper = card_directory / WRAPPER_FILE
        wrapper.write_text(f"{WRAPPER_CARD}set RandomSeed {seed}\n")
        input_file.write_bytes(text)
        find_program().run([*map(str, (wrapper, output_file, input_file))], Path.cwd())
        with output_file.open("rb") as file:
            tree = uproot.open(file)["Delphes"]
            leaves = ("PT", "Eta", "Phi", "Mass", "PID")
            return ak.zip({x: tree[f"Constituent.{x}"].array() for x in leaves})


def _replace_particles(events: Events, particles: ak.Array) -> Events:
    flat = ak.flatten(particles)
    pt, eta, phi, mass = (ak.to_numpy(flat[x]).astype(float) for x in ("PT", "Eta", "Phi", "Mass"))
    is_kept = (pt > 0) & (np.abs(eta) < MAX_RAPIDITY)
    pt, eta, phi, mass, pdg_id = (x[is_kept] for x in (pt, eta, phi, mass, ak.to_numpy(flat.PID)))
    energy = np.hypot(pt * np.cosh(eta), np.maximum(mass, 0))
    return replace(
        events,
        counts=np.diff(compute_offsets(is_kept)[compute_offsets(ak.to_numpy(ak.num(particles)))]),
        momenta=np.column_stack([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), energy]),
        pdg_id=np.where(pdg_id == 0, NEUTRAL_HADRON_ID, pdg_id),
    )
