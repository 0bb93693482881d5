"""Pythia 8.3, through its Python package."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pythia8mc

from jetgauge.generators import pdfs
from jetgauge.generators.pythia_settings import (
    TUNE_KEYS,
    apply_setting,
    check_settings,
    parse_settings,
)
from jetgauge.generators.request import (
    COLLISION_ENERGY,
    DECAY_QUARK_COUNTS,
    SHOWER_WEIGHTS,
    STABLE_LIFETIME,
    Request,
)
from jetgauge.generators.vetoes import VetoHooks
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import compute_offsets
from jetgauge.jets.events import Events
from jetgauge.jets.inputs import convert_weight_name

BATCH_EVENTS = 100
INVISIBLE_Z = ("WeakZ0:gmZmode = 2", "23:onMode = off", "23:onIfAny = 12 14 16")
HADRONIC_W, HADRONIC_Z = ((f"{x}:onMode = off", f"{x}:onIfAny = 1 2 3 4 5") for x in (24, 23))
Z_QUARK, Z_GLUON = "WeakBosonAndParton:qg2gmZq = on", "WeakBosonAndParton:qqbar2gmZg = on"
CHANNEL_SETTINGS = {
    "quark": (*INVISIBLE_Z, Z_QUARK, "! Charm and bottom are vetoed before the shower."),
    "gluon": (*INVISIBLE_Z, Z_GLUON),
    "qcd": (*INVISIBLE_Z, Z_QUARK, Z_GLUON),
    "top": ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on", *HADRONIC_W),
    # Without a mass window, one W boson in twenty is above 400 GeV at this pT.
    "w": ("WeakDoubleBoson:ffbar2WW = on", *HADRONIC_W, "24:mMin = 60", "24:mMax = 100"),
    "z": (
        *("WeakDoubleBoson:ffbar2gmZgmZ = on", "WeakZ0:gmZmode = 2"),
        *(*HADRONIC_Z, "23:mMin = 71", "23:mMax = 111"),
    ),
    "higgs": ("HiggsSM:ffbar2HZ = on", *INVISIBLE_Z, "25:onMode = off", "25:onIfMatch = 5 -5"),
}
SHOWER_WEIGHT_SETTINGS = (
    "UncertaintyBands:doVariations = on",
    f"UncertaintyBands:List = {{{', '.join(map(' '.join, SHOWER_WEIGHTS.items()))}}}",
)
HARD_OUTGOING_STATUS = 23  # outgoing particles of the hard process or of its resonance decays


def build_card(request: Request, channel: str) -> str:
    settings = parse_settings(request.settings)
    lines = [
        # A tune resets many settings, so it precedes all others.
        *(setting.line for key in TUNE_KEYS for setting in settings if setting.key == key),
        f"Beams:eCM = {COLLISION_ENERGY}",
        *CHANNEL_SETTINGS[channel],
        f"PhaseSpace:pTHatMin = {request.parton_pt}",
        "ParticleDecays:limitTau0 = on",
        f"ParticleDecays:tau0Max = {STABLE_LIFETIME}",
        # They make the shower slower, so only a sample that needs them has them.
        *(SHOWER_WEIGHT_SETTINGS if SHOWER_WEIGHTS.keys() & request.weight_columns else ()),
        "Next:numberCount = 0",
        *(f"Next:numberShow{listing} = 0" for listing in ("Info", "Process", "Event")),
        *(setting.line for setting in settings if setting.key not in TUNE_KEYS),
    ]
    return "\n".join(lines) + "\n"


def prepare_run(request: Request, setup_directory: Path) -> dict[str, Any]:
    """Validate the cards before any shard starts. Pythia writes nothing to `setup_directory`."""
    for channel in request.channels:
        pythia, _ = initialize_pythia(request, channel, seed=1)
    available = _get_weight_indices(pythia)
    if missing := [x for x in request.weight_columns if convert_weight_name(x) not in available]:
        raise JetgaugeError(
            f"weight_column {missing[0]!r} is not among the weights that Pythia writes with these "
            f"settings: {', '.join(available or SHOWER_WEIGHTS)}"
        )
    return {
        "version": f"Pythia {pythia.parm('Pythia:versionNumber'):.3f}",
        "pdf": _describe_pdfs(pythia),
        "cards": {channel: build_card(request, channel) for channel in request.channels},
    }


def initialize_pythia(
    request: Request, channel: str, seed: int, hooks: VetoHooks | None = None
) -> tuple[pythia8mc.Pythia, VetoHooks]:
    """Return an initialised Pythia and its hooks, which the caller must keep referenced."""
    pythia = pythia8mc.Pythia(str(pdfs.get_pythia_data_directory("xmldoc")), False)
    hooks = hooks or VetoHooks(request, channel)
    seed_settings = ["Random:setSeed = on", f"Random:seed = {seed}"]
    settings = parse_settings([build_card(request, channel), *seed_settings])
    # The last setting of a key counts. An included file may override jetgauge's defaults.
    applied = {setting.key: (setting, apply_setting(pythia, setting)) for setting in settings}
    checked_keys = [setting.key for setting in parse_settings(request.settings)]
    if request.pdf:
        grid = pdfs.find_installed_grid(request.pdf, pdfs.get_lhapdf_directories())
        filename = pdfs.get_grid_filename(request.pdf)
        grid = grid or pdfs.get_pythia_data_directory("pdfdata") / filename
        if not grid.is_file():
            raise pdfs.create_missing_pdf_error(request.pdf)
        pythia.settings.word("PDF:pSet", f"LHAGrid1:{grid}")  # A card truncates it at a space.
    pythia.setUserHooksPtr(hooks)
    if not pythia.init():
        raise JetgaugeError(
            f"Pythia could not start channel {channel} with settings {list(request.settings)}; "
            "see the log for the cause"
        )
    check_settings(pythia, dict(applied[key] for key in [*checked_keys, "phasespace:pthatmin"]))
    return pythia, hooks


def generate_events(
    request: Request, setup_directory: Path, channel: str, seed: int
) -> Iterator[Events]:
    pythia, hooks = initialize_pythia(request, channel, seed)
    while True:
        yield generate_batch(pythia, hooks, channel)


def generate_batch(
    pythia: pythia8mc.Pythia, hooks: VetoHooks, channel: str, event_count: int = BATCH_EVENTS
) -> Events:
    hooks.attempt_counts.clear()
    batch = pythia.nextBatch(event_count)  # omits failed events
    if len(batch) < event_count / 2:
        raise JetgaugeError(f"Pythia failed in {event_count - len(batch)} of {event_count} events")
    record_sizes, record = ak.to_numpy(ak.num(batch["prt"])), ak.flatten(batch["prt"])
    status, pdg_id = ak.to_numpy(record["status"]), ak.to_numpy(record["id"])
    momenta = np.column_stack([ak.to_numpy(record["p"][name]) for name in ("px", "py", "pz", "e")])
    event, final = np.repeat(np.arange(len(record_sizes)), record_sizes), status > 0
    decays = None
    if channel in DECAY_QUARK_COUNTS:
        quarks = np.flatnonzero((np.abs(status) == HARD_OUTGOING_STATUS) & (np.abs(pdg_id) < 6))
        mother = ak.to_numpy(record["mother1"])[quarks]
        mother = mother + compute_offsets(record_sizes)[event[quarks]]
        # In a top decay a quark's mother is t or W+, or else their antiparticle.
        resonance = 2 * event[quarks] + (pdg_id[mother] > 0) if channel == "top" else mother
        decays = _group_decay_products(momenta[quarks], resonance, len(record_sizes), channel)
    weights = ak.to_numpy(batch["info", "weights"])
    return Events(
        counts=np.bincount(event[final], minlength=len(record_sizes)),
        momenta=momenta[final],
        pdg_id=pdg_id[final],
        weight=weights[:, 0],
        decays=decays,
        attempt_counts=np.resize(hooks.attempt_counts or [1], len(record_sizes)),
        jet_columns={name: weights[:, i] for name, i in _get_weight_indices(pythia).items()},
    )


def _group_decay_products(
    momenta: np.ndarray, resonance: np.ndarray, event_count: int, channel: str
) -> np.ndarray:
    """Return (E, resonances, quarks, 4) momenta. The (Q,) `resonance` keys rise with the event."""
    quark_count, resonance_count = DECAY_QUARK_COUNTS[channel], 1 if channel == "higgs" else 2
    counts = np.unique(resonance, return_counts=True)[1]
    if len(counts) != resonance_count * event_count or (counts != quark_count).any():
        raise JetgaugeError(
            f"with these settings not every event of the channel {channel} has "
            f"{resonance_count} decays to {quark_count} quarks"
        )
    order = np.argsort(resonance, kind="stable")
    return momenta[order].reshape(event_count, resonance_count, quark_count, 4)


def _get_weight_indices(pythia: pythia8mc.Pythia) -> dict[str, int]:
    """Return the index of each varied weight, by jet column, without the factors of a group."""
    names = enumerate(pythia.infoPython().weightNameVector())
    return {convert_weight_name(name): i for i, name in names if i and "=" not in name}


def _describe_pdfs(pythia: pythia8mc.Pythia) -> str:
    """Return the active PDF, which a tune may have selected, as named in Pythia's manual."""
    manual = (pdfs.get_pythia_data_directory("xmldoc") / "PDFSelection.xml").read_text()
    options = manual.partition('<word name="PDF:pSet"')[2].partition("</word>")[0]

    def get_name(key: str) -> str:
        choice = pythia.word(key)
        if match := re.search(
            rf'<option value="{re.escape(choice)}">(.*?)</(?:ei|option)>', options, re.S
        ):
            return " ".join(match[1].replace("<ei>", "").split())
        return Path(choice.removeprefix("LHAGrid1:")).name.removesuffix(pdfs.get_grid_filename(""))

    hard = f"; hard process: {get_name('PDF:pHardSet')}" if pythia.flag("PDF:useHard") else ""
    return get_name("PDF:pSet") + hard
