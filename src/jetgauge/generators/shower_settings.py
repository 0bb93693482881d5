"""The settings of the solvable shower. The config imports this module: keep imports light."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

from jetgauge.jets.inputs import Cuts
from jetgauge.settings import SettingError, Settings

MAX_DEPTH = 15  # The smallest angle, R exp(-L), must stay far above the rounding of positions.
MAX_RADIUS = 1.0  # so that no cascade reaches around the azimuth
MAX_RAPIDITY = 10.0
PT_RANGE = (1, 14_000)  # GeV


@dataclass(frozen=True)
class ShowerSettings(Settings):
    alpha: float = 0.3
    depth: float = 6.0  # L: the softest particle has exp(-L) of the hardest one's pT
    quark_color_factor: float = 4 / 3  # C_F, of a quark jet's hardest particle
    gluon_color_factor: float = 3.0  # C_A, of every other particle
    cuts: Cuts = Cuts()  # R, and the ranges in which the jet's pT and rapidity are uniform

    def __post_init__(self) -> None:
        self.check_types()
        for name in PARAMETERS:
            self.require_minimum(name, 0, above=True)
        for name, value, limit in (
            ("depth", self.depth, MAX_DEPTH),
            ("radius", self.cuts.radius, MAX_RADIUS),
            ("max_rapidity", self.cuts.max_rapidity, MAX_RAPIDITY),
        ):
            if value > limit:
                raise SettingError(f"{name} must be at most {limit} for the shower, not {value}")
        if not PT_RANGE[0] <= self.cuts.pt[0] < self.cuts.pt[1] <= PT_RANGE[1]:
            raise SettingError(
                f"pt must lie within {list(PT_RANGE)} GeV for the shower, not {list(self.cuts.pt)}"
            )
        if self.cuts.max_eta is not None:
            raise SettingError("max_eta does not apply to the shower; use max_rapidity")


PARAMETERS = tuple(field.name for field in fields(ShowerSettings) if field.name != "cuts")


def parse_shower_settings(lines: Iterable[str], cuts: Cuts) -> ShowerSettings:
    """Parse `lines` such as "alpha = 0.38"."""
    values = {}
    for line in lines:
        key, _, text = map(str.strip, line.partition("="))
        if key not in PARAMETERS:
            raise SettingError(
                f"a setting for the shower is KEY = NUMBER, with one of {', '.join(PARAMETERS)}, "
                f"not {line!r}. The radius is a key of cuts"
            )
        try:
            values[key] = float(text)
        except ValueError:
            raise SettingError(f"{key} must be a number, not {text!r}") from None
    return ShowerSettings(**values, cuts=cuts)
