"""Sherpa 2.2."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jetgauge.generators.programs import EVENT_FILE, MAX_EVENTS, Program
from jetgauge.generators.request import COLLISION_ENERGY, STABLE_LIFETIME, Request
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.events import Events

# 91 is any neutrino, 93 any parton and 94 any quark.
SUBPROCESSES = {
    "quark": [f"21 {quark} -> 91 91 {quark}" for quark in (1, 2, 3, -1, -2, -3)],
    "gluon": ["94 94 -> 91 91 21"],
}
DEFAULT_PDF = "NNPDF30_nnlo_as_0118"  # bundled with Sherpa, which calls it NNPDF30NNLO
# The coupling of DEFAULT_PDF. Without the override, Sherpa ignores ALPHAS(MZ) and ORDER_ALPHAS and
# takes both from the PDF, so that another PDF would also change the shower.
COUPLING = {"OVERRIDE_PDF_INFO": "1", "ALPHAS(MZ)": "0.118", "ORDER_ALPHAS": "2"}
MPI_GRIDS = ("MIG_*.db", "MPI_Cross_Sections.dat")  # slow to compute; process-independent


def _parse_settings(lines: tuple[str, ...]) -> dict[str, str]:
    """Return the values by key, with the default coupling unless the PDF's is selected."""
    settings = {}
    for line in lines:
        setting = re.fullmatch(r"\s*([\w\[\]():/]+)[\s=]+([^;\n]+?)\s*;?\s*", line)
        if not setting or re.search(r"\s[A-Z][\w\[\]()]*\s*=(?!=)", setting[2]):
            raise JetgaugeError(f"a setting for Sherpa is one KEY VALUE, not {line!r}")
        settings[setting[1]] = setting[2]
    if settings.get("OVERRIDE_PDF_INFO") != "0" and settings.get("USE_PDF_ALPHAS", "0") == "0":
        return COUPLING | settings
    if ignored_keys := [key for key in ("ALPHAS(MZ)", "ORDER_ALPHAS") if key in settings]:
        raise JetgaugeError(
            f"{ignored_keys[0]} has no effect with OVERRIDE_PDF_INFO 0 or USE_PDF_ALPHAS, "
            "which take the coupling from the PDF"
        )
    return settings


def build_card(request: Request, channel: str) -> str:
    run_settings = {
        **{f"BEAM_{beam}": 2212 for beam in (1, 2)},
        **{f"BEAM_ENERGY_{beam}": COLLISION_ENERGY / 2 for beam in (1, 2)},
        "ME_SIGNAL_GENERATOR": "Comix",
        "EVENT_GENERATION_MODE": "Unweighted",
        "MAX_PROPER_LIFETIME": STABLE_LIFETIME,
        "HEPMC_USE_NAMED_WEIGHTS": 1,
        "PDF_LIBRARY": "LHAPDFSherpa" if _uses_lhapdf(request) else "NNPDFSherpa",
        "PDF_SET": request.pdf if _uses_lhapdf(request) else "NNPDF30NNLO",
        **_parse_settings(request.settings),
    }
    sections = {
        "run": [f"{key} {value};" for key, value in run_settings.items()],
        "processes": [
            line
            for subprocess in SUBPROCESSES[channel]
            for line in (f"Process {subprocess};", "Order (*,2);", "End process;")
        ],
        "selector": [f"PT 93 {request.parton_pt} E_CMS;"],
    }
    return "".join(
        "\n  ".join([f"({name}){{", *lines]) + f"\n}}({name})\n" for name, lines in sections.items()
    )


def prepare_run(request: Request, setup_directory: Path) -> dict[str, Any]:
    """Integrate each channel in its own subdirectory of `setup_directory`."""
    program, pdf = Program("Sherpa", request.executable), request.pdf or DEFAULT_PDF
    cards = {channel: build_card(request, channel) for channel in request.channels}
    for channel, text in cards.items():
        grids = [path for pattern in MPI_GRIDS for path in setup_directory.glob(f"*/{pattern}")]
        channel_directory = setup_directory / channel
        channel_directory.mkdir()
        for path in grids:
            shutil.copy(path, channel_directory)
        if _uses_lhapdf(request):
            program.provide_pdf(pdf, channel_directory)
        (channel_directory / "Run.dat").write_text(text)
        program.run(["-e", "1"], channel_directory)  # The first event creates the MPI grids.
    return {"version": program.get_version(setup_directory), "pdf": pdf, "cards": cards}


def build_command(seed: int, event_count: str = MAX_EVENTS) -> list[str]:
    # The short format holds only the final state, and is faster to write and to read.
    return [
        "-e",
        event_count,
        "-R",
        str(seed),
        f"EVENT_OUTPUT=HepMC_Short[{Path(EVENT_FILE).stem}]",
    ]


def generate_events(
    request: Request, setup_directory: Path, channel: str, seed: int
) -> Iterator[Events]:
    program = Program("Sherpa", request.executable)
    return program.stream_events(
        build_command(seed), setup_directory / channel, request.weight_columns
    )


def _uses_lhapdf(request: Request) -> bool:
    return request.pdf not in (None, DEFAULT_PDF)
