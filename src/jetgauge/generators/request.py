"""The settings of a generated sample. The config imports this module: keep imports light."""

import re
import zlib
from dataclasses import dataclass

from jetgauge.generators.shower_settings import ShowerSettings, parse_shower_settings
from jetgauge.jets.inputs import Cuts
from jetgauge.settings import SettingError, Settings

COLLISION_ENERGY = 14_000  # GeV
# In all generators, a particle is stable if its mean c * tau exceeds this value. So K_S and
# hyperons decay, as in the public quark/gluon jets.
STABLE_LIFETIME = 1_000  # mm
# The hard parton's pT starts at this fraction of the jet's lower cut, and has no upper limit.
PARTON_PT_FRACTION = 0.65
MIN_PARTON_PT = 10  # GeV; the cross-section diverges towards 0
MAX_JETS = 100_000_000
MAX_SEED = 900_000_000  # Pythia's limit, the lowest of the three
SEEDS_PER_SAMPLE = 20_000  # one for each shard
# Only with this `seed` does a sample named after its generator get the shard seeds of the bundled
# jets and of the bundled model's training jets.
BUNDLED_SEED = 221_210_493


@dataclass(frozen=True)
class Process:
    channels: tuple[str, str]  # for labels 0 and 1
    cuts: Cuts
    generators: tuple[str, ...]


# Settings that have their own config key. Set in a card, they would contradict the provenance.
RESERVED_SETTINGS = {
    "pythia": r"(?i)Random:|PhaseSpace:pTHatMin\b",
    "herwig": r"PDFName|:PDF\b|/PDF-|:Seed\b|JetKtCut:MinKT",
    "sherpa": r"PDF_SET|PDF_LIBRARY|RANDOM_SEED|EVENT_OUTPUT",
}
GENERATORS = tuple(RESERVED_SETTINGS)  # of events
SHOWER = "shower"  # It makes jets, not events.
# The channels whose jet must contain all the quarks of one decay.
DECAY_QUARK_COUNTS = {"top": 3, "w": 2, "z": 2, "higgs": 2}
PROCESSES = {
    "quark_gluon": Process(("gluon", "quark"), Cuts(), (*GENERATORS, SHOWER)),
    **{
        f"{signal}_qcd": Process(("qcd", signal), Cuts(0.8, (500, 1000), 2, max_eta=2), ("pythia",))
        for signal in DECAY_QUARK_COUNTS
    },
}
# Pythia's variations of the shower's renormalisation scales, by jet column.
SHOWER_WEIGHTS = {
    f"{shower}_{direction}_weight": f"{shower}:muRfac={factor}"
    for shower in ("isr", "fsr")
    for direction, factor in (("up", 2.0), ("down", 0.5))
}


@dataclass(frozen=True)
class Request(Settings):
    """Determines the jets for a given seed. None selects the process or generator default."""

    generator: str
    process: str = "quark_gluon"
    settings: tuple[str, ...] = ()  # lines in the generator's own language
    pdf: str | None = None
    cuts: Cuts | None = None
    min_parton_pt: float | None = None
    executable: str | None = None
    delphes_card: str | None = None
    weight_columns: tuple[str, ...] = ()  # the named weights that derived samples need

    def __post_init__(self) -> None:
        for name, choices in (("generator", (*GENERATORS, SHOWER)), ("process", PROCESSES)):
            if (value := getattr(self, name)) not in choices:
                raise SettingError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        if self.generator not in (supported := PROCESSES[self.process].generators):
            raise SettingError(
                f"process {self.process} needs the generator {' or '.join(supported)}, "
                f"not {self.generator}"
            )
        if self.generator == SHOWER or not self.settings:  # Settings could add further weights.
            available = list(SHOWER_WEIGHTS) if self.generator == "pythia" else []
            if missing := [name for name in self.weight_columns if name not in available]:
                raise SettingError(
                    f"weight_column {missing[0]!r} is not among the weights of {self.generator}: "
                    f"{', '.join(available) or 'none'}"
                )
        if self.generator != SHOWER:
            self._check_event_settings()
            return
        self.build_shower_settings()
        for name in ("pdf", "min_parton_pt", "executable", "delphes_card"):
            if getattr(self, name) is not None:
                raise SettingError(f"{name} does not apply to the generator {SHOWER}")

    def build_shower_settings(self) -> ShowerSettings:
        return parse_shower_settings(self.settings, self.jet_cuts)

    def _check_event_settings(self) -> None:
        if self.executable and self.generator == "pythia":
            raise SettingError(
                f"executable {self.executable!r} does not apply to Pythia, a Python package"
            )
        if self.pdf is not None and not re.fullmatch(r"\w[\w.+\-]*", self.pdf):
            raise SettingError(f"pdf must be the name of a set, not {self.pdf!r}")
        if not MIN_PARTON_PT <= self.parton_pt < COLLISION_ENERGY / 2:
            raise SettingError(
                f"the hard parton would start at {self.parton_pt:g} GeV; cuts.pt or min_parton_pt "
                f"must put that between {MIN_PARTON_PT} and {COLLISION_ENERGY // 2} GeV"
            )
        for line in self.settings:
            if re.search(RESERVED_SETTINGS[self.generator], line):
                raise SettingError(f"{line!r}: use the key pdf, seed or min_parton_pt instead")

    @property
    def channels(self) -> tuple[str, str]:
        return PROCESSES[self.process].channels

    @property
    def jet_cuts(self) -> Cuts:
        return self.cuts or PROCESSES[self.process].cuts

    @property
    def parton_pt(self) -> float:
        if self.min_parton_pt is None:
            return PARTON_PT_FRACTION * self.jet_cuts.pt[0]
        return self.min_parton_pt


def compute_shard_seed(sample: str, seed: int, label: int, shard: int) -> int:
    """Return a seed that is consecutive, so unique, within a sample, and hashed between samples.

    The seeds of the bundled jets are skipped, so that new jets are independent of them.
    """
    bundled_starts = {name: zlib.crc32(f"{name} 0".encode()) for name in GENERATORS}
    if seed == BUNDLED_SEED and sample in bundled_starts:
        start = bundled_starts[sample]
    else:
        start = zlib.crc32(f"{sample} {seed}".encode())
        while any(
            (start - reserved + SEEDS_PER_SAMPLE) % MAX_SEED < 2 * SEEDS_PER_SAMPLE
            for reserved in bundled_starts.values()
        ):
            start = zlib.crc32(b"next", start)
    return 1 + (start + 2 * shard + label) % MAX_SEED
