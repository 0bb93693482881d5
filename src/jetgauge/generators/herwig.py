"""Herwig 7.3."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jetgauge.generators import pdfs
from jetgauge.generators.herwig_settings import check_settings, split_commands
from jetgauge.generators.programs import EVENT_FILE, LOCAL_PDF_DIRECTORY, MAX_EVENTS, Program
from jetgauge.generators.request import COLLISION_ENERGY, STABLE_LIFETIME, Request
from jetgauge.jets.events import Events

SUBPROCESSES = {"quark": ("qg", "qbarg"), "gluon": ("qqbar",)}
MAX_FLAVOUR = {"quark": 3, "gluon": 5}
PDF_COMPONENTS = ("HardLO", "HardNLO", "ShowerLO", "ShowerNLO", "MPI", "Remnant")
# Herwig cannot load its defaults unless sets of these names exist, whatever the card selects.
DEFAULT_SETS = ("CT14lo", "CT14nlo")


def _list_default_commands(request: Request, channel: str) -> list[str]:
    lines = [
        "read snippets/PPCollider.in",
        f"set /Herwig/EventHandlers/Luminosity:Energy {COLLISION_ENERGY}",
        "cd /Herwig/MatrixElements",
        "set MEZJet:ZDecay Neutrinos",
        "set MEZJet:GammaZ Z",
        f"set MEZJet:MaxFlavour {MAX_FLAVOUR[channel]}",
    ]
    for name in SUBPROCESSES[channel]:
        lines += [
            f"cp MEZJet MEZJet_{name}",
            f"set MEZJet_{name}:Process {name}",
            f"insert SubProcess:MatrixElements 0 MEZJet_{name}",
        ]
    return [
        *lines,
        f"set /Herwig/Cuts/JetKtCut:MinKT {request.parton_pt}*GeV",
        f"set /Herwig/Decays/DecayHandler:MaxLifeTime {STABLE_LIFETIME}*mm",
        "set /Herwig/Decays/DecayHandler:LifeTimeOption Average",
        "cd /",
    ]


def build_card(request: Request, channel: str, pdf: str) -> str:
    lines = [
        *_list_default_commands(request, channel),
        *split_commands(request.settings),
        *(f"set /Herwig/Partons/{component}PDF:PDFName {pdf}" for component in PDF_COMPONENTS),
        "read snippets/HepMC.in",
        "set /Herwig/Analysis/HepMC:Precision 9",  # Reading 17 digits takes much longer.
        f"set /Herwig/Analysis/HepMC:PrintEvent {MAX_EVENTS}",
        f"set /Herwig/Analysis/HepMC:Filename {EVENT_FILE}",
        f"set /Herwig/Generators/EventGenerator:NumberOfEvents {MAX_EVENTS}",
        "saverun herwig /Herwig/Generators/EventGenerator",
    ]
    return "\n".join(lines) + "\n"


def prepare_run(request: Request, setup_directory: Path) -> dict[str, Any]:
    program, pdf = Program("Herwig", request.executable), request.pdf or pdfs.BUNDLED_SET
    cards = {channel: build_card(request, channel, pdf) for channel in request.channels}
    for channel, text in cards.items():
        channel_directory = setup_directory / channel
        channel_directory.mkdir()
        program.provide_pdf(pdf, channel_directory)
        # Placeholder sets, visible only to this job. No event uses them: the card selects `pdf`.
        for name in DEFAULT_SETS:
            if not program.has_pdf(name):
                pdfs.write_bundled_set(channel_directory / LOCAL_PDF_DIRECTORY, name)
        (channel_directory / "herwig.in").write_text(text)
        program.run(["read", "herwig.in"], channel_directory)
        defaults = _list_default_commands(request, channel)
        check_settings(program, defaults, split_commands(request.settings), channel_directory)
    return {"version": program.get_version(setup_directory), "pdf": pdf, "cards": cards}


def build_command(seed: int, event_count: str = MAX_EVENTS) -> list[str]:
    return ["run", "herwig.run", "--quiet", "--numevents", event_count, "--seed", str(seed)]


def generate_events(
    request: Request, setup_directory: Path, channel: str, seed: int
) -> Iterator[Events]:
    program = Program("Herwig", request.executable)
    return program.stream_events(
        build_command(seed), setup_directory / channel, request.weight_columns
    )
