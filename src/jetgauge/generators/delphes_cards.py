"""Finding Delphes and its cards. The config imports this module: keep imports light."""

import re
from pathlib import Path

from jetgauge.generators.programs import Program
from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import compute_checksum
from jetgauge.settings import SettingError

INSTALLED_CARD_PATTERN = re.compile(r"delphes_card_(\w+)\.tcl|(\w+)")


def find_program() -> Program:
    return Program("DelphesHepMC3", None, package="delphes")


def get_version() -> str:
    """Delphes cannot print its version, so it is conda's name for it or else its checksum."""
    program = find_program().path.resolve()
    packages = [path.stem for path in program.parents[1].glob("conda-meta/delphes-[0-9]*.json")]
    return packages[0] if packages else f"sha256:{compute_checksum(program)}"


def get_installed_name(card: str) -> str | None:
    """Return the name of the installed card that `card` stands for, or None for a user's file."""
    if Path(card).expanduser().is_file():
        return None
    if not (match := INSTALLED_CARD_PATTERN.fullmatch(card)):
        raise SettingError(
            f"delphes_card {card!r} is neither a file nor the name of a card, such as CMS"
        )
    return match[1] or match[2]


def find_card(card: str) -> Path:
    if not (name := get_installed_name(card)):
        return Path(card).expanduser()
    program = find_program().path.resolve()
    # conda's package has bin/ and cards/. A build from source has cards/ beside its programs.
    cards = {
        path.stem.removeprefix("delphes_card_"): path
        for directory in program.parents[:2]
        for path in sorted(directory.glob("cards/delphes_card_*.tcl"))
    }
    if name not in cards:
        raise JetgaugeError(f"is no file, and none of Delphes's cards: {', '.join(cards)}")
    return cards[name]
