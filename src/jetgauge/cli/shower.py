"""The command that generates jets with the solvable shower."""

import logging
from typing import Any

from jetgauge.cli.arguments import Arguments, add_command
from jetgauge.generators.request import MAX_JETS
from jetgauge.generators.shower_settings import PARAMETERS, ShowerSettings
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.inputs import Cuts

log = logging.getLogger(__name__)


def generate_shower(args: Arguments) -> None:
    """Write quark and gluon jets of a toy shower, with their exact log-likelihood ratio."""
    if not 1 <= args.jet_count <= MAX_JETS:
        raise JetgaugeError(f"--jet-count must be between 1 and {MAX_JETS}, not {args.jet_count}")
    if args.seed < 0:
        raise JetgaugeError(f"--seed must be at least 0, not {args.seed}")
    cuts = Cuts(args.radius, tuple(args.pt), args.max_rapidity)
    settings = ShowerSettings(**{name: vars(args)[name] for name in PARAMETERS}, cuts=cuts)

    from jetgauge.generators.shower import describe_shower, iterate_jets
    from jetgauge.jets.store import write_store

    provenance = {"generator": describe_shower(settings), "seed": args.seed}
    chunks = iterate_jets(args.jet_count, args.seed, settings)
    log.info("wrote %d jets", write_store(args.output, chunks, provenance))


def add_commands(commands: Any) -> None:
    add_arg = add_command(commands, "generate-shower", generate_shower, ("JETS.h5", "jet store"))
    add_arg("--jet-count", "half of each class", type=int, required=True, metavar="N")
    add_arg("--seed", "another value gives independent jets", type=int, default=0)
    for name, help_text in {
        "alpha": "the coupling",
        "depth": "L, the logarithmic range of energies and angles",
        "quark_color_factor": "C_F, of a quark jet's hardest particle",
        "gluon_color_factor": "C_A, of all other particles",
    }.items():
        default = getattr(ShowerSettings, name)
        add_arg(f"--{name.replace('_', '-')}", help_text, type=float, default=default, metavar="X")
    add_arg("--radius", "R, the largest angle of an emission", type=float, default=Cuts.radius)
    pt_options = {"nargs": 2, "default": Cuts.pt, "metavar": ("MIN", "MAX")}
    add_arg("--pt", "the range of the jets' pT in GeV", type=float, **pt_options)
    add_arg("--max-rapidity", "the jets' largest |y|", type=float, default=Cuts.max_rapidity)
