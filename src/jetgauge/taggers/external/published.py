"""The inputs and outputs of the ParticleNet and ParT state dicts published with JetClass."""

import pickletools
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, islice

from jetgauge.io.files import PathLike
from jetgauge.taggers.external.preprocessing import Scaling

OUTPUT_NAMES = tuple(
    f"label_{name}"
    for name in ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")
)
MAX_PARTICLES = 128
_KINEMATICS = {
    "part_pt_log": Scaling(1.7, 0.7, -5, 5),
    "part_e_log": Scaling(2.0, 0.7, -5, 5),
    "part_logptrel": Scaling(-4.7, 0.7, -5, 5),
    "part_logerel": Scaling(-4.7, 0.7, -5, 5),
    "part_deltaR": Scaling(0.2, 4.0, -5, 5),
}
_TYPES = ("ChargedHadron", "NeutralHadron", "Photon", "Electron", "Muon")
ID_VARIABLES = dict.fromkeys(("part_charge", *(f"part_is{name}" for name in _TYPES)), Scaling())
_DISPLACEMENTS = {
    f"part_{name}{suffix}": scaling
    for name in ("d0", "dz")
    for suffix, scaling in (("", Scaling()), ("err", Scaling(0, 1, 0, 1)))
}
_ANGLES = dict.fromkeys(("part_deta", "part_dphi"), Scaling())
VARIABLE_SETS = {
    "kin": _KINEMATICS | _ANGLES,
    "kinpid": _KINEMATICS | ID_VARIABLES | _ANGLES,
    "full": _KINEMATICS | ID_VARIABLES | _DISPLACEMENTS | _ANGLES,
}
# The tagger for each state dict, by the key of its input normalisation.
_TAGGER_BY_KEY = {
    "mod.bn_fts.weight": "particlenet_jetclass",
    "mod.embed.input_bn.weight": "part_jetclass",
}
_MAX_PICKLE_BYTES = 10**6


@dataclass(frozen=True)
class PublishedNetwork:
    tagger: str
    variables: str  # a key of VARIABLE_SETS


def identify_state_dict(path: PathLike) -> PublishedNetwork | None:
    """Which network a `torch.save` file holds, or None for any other file.

    Its opcodes are parsed and never executed, so this needs no torch.
    """
    with (
        suppress(OSError, ValueError, StopIteration, RuntimeError, zipfile.BadZipFile),
        zipfile.ZipFile(path) as archive,
        archive.open(next(x for x in archive.namelist() if x.endswith("/data.pkl"))) as file,
    ):
        opcodes = pickletools.genops(file.read(_MAX_PICKLE_BYTES))
        key = next(x for _, x, _ in opcodes if isinstance(x, str) and x in _TAGGER_BY_KEY)
        # A tensor is pickled as its storage, its offset, and then its shape.
        _, _, (_, width, _) = islice(dropwhile(lambda x: x[0].name != "BINPERSID", opcodes), 3)
        variables = next(name for name, x in VARIABLE_SETS.items() if len(x) == width)
        return PublishedNetwork(_TAGGER_BY_KEY[key], variables)
    return None
