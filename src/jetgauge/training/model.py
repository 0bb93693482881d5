"""A trained model and its file: weights, architecture, preprocessing and provenance."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from jetgauge.evaluation.convergence import compute_final_balance, has_converged
from jetgauge.evaluation.joint import JointOutputs, list_cell_samples
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike
from jetgauge.io.headers import check_format_header, create_format_header
from jetgauge.io.outputs import check_replaceable
from jetgauge.settings import Fractions
from jetgauge.taggers import build_tagger
from jetgauge.taggers.base import Inputs, Tagger
from jetgauge.taggers.custom import get_class_name, is_custom_tagger
from jetgauge.training.archives import read_checkpoint, write_checkpoint
from jetgauge.training.construction import OutputStack
from jetgauge.training.loop import use_seed

FORMAT = ("model", 2)  # Version 1 has no classes, extra features, members or reference.
NETWORK_FIELDS = ("statistics", "provenance", "curves")  # which differ between members


@dataclass
class Model:
    """One network, or an ensemble. An ensemble has its first member's network and curves."""

    tagger: str  # a built-in name, or the module:Class of a custom tagger
    architecture: dict[str, Any]
    network: Tagger
    statistics: torch.Tensor  # (kept draws, S) normalisation statistics; see `training.draws`
    provenance: dict[str, Any]  # seed, settings, hardware, versions and training data
    curves: list[dict[str, float]]  # one row per epoch
    fractions: Fractions | None = None  # set if it was trained on two mixtures instead of labels
    # The label of each named class of the training jets, in the order of the network's outputs.
    classes: dict[str, int] = field(default_factory=dict)
    training_jets: np.ndarray | None = None  # (n, S) signatures of some; see `jets.signatures`
    members: tuple["Model", ...] = ()  # empty for a single network
    spread_scale: float | None = None  # sigma over the standard deviation of the members' mu
    # Of a joint model: see `training.joint.add_reference`.
    reference: JointOutputs | None = None
    member_choices: np.ndarray | None = None  # (pairs, reference jets)

    @property
    def samples(self) -> list[str]:
        """The samples of a joint model, in the order of r. Empty for any other model."""
        return [] if self.reference is None else list_cell_samples(self.classes)

    def get_reference(self) -> JointOutputs:
        if self.reference is None:
            raise JetgaugeError(
                "this is not a joint model; train one with --sample NAME=FILE for each sample"
            )
        return self.reference

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    @property
    def width_balance(self) -> float | None:
        """See `evaluation.convergence`. None for a deterministic network."""
        if "width_balance" not in self.curves[-1]:
            return None
        return compute_final_balance([row["width_balance"] for row in self.curves])

    @property
    def widths_converged(self) -> bool | None:
        balances = [x.width_balance for x in self.members or [self] if x.width_balance is not None]
        return all(map(has_converged, balances)) if balances else None

    @property
    def min_pt(self) -> float:
        """The constituent threshold of the training jets in GeV, which predictions apply."""
        if self.provenance.get("binned"):
            return 0.0
        sources = [self.provenance, *self.provenance.get("samples", ())]
        return max(source.get("min_pt", 0.0) for source in sources)

    @property
    def ranges(self) -> dict[str, list[float]]:
        """The training jets' extremes in `jets.domain`'s variables. Empty in version 1 files."""
        return self.provenance.get("ranges", {})

    @property
    def kept_draws(self) -> int:
        return self.provenance["training"]["kept_draws"] if self.members else len(self.statistics)

    def save(self, path: PathLike) -> None:
        check_replaceable(path, "model")
        members = [member._describe_network() for member in self.members]
        content = create_format_header(*FORMAT) | {
            "tagger": self.tagger,
            "architecture": self.architecture,
            "inputs": asdict(self.network.inputs),
            # torch.save stores the first member's tensors once.
            **(members[0] if members else self._describe_network()),
            "provenance": self.provenance,
            "fractions": self.fractions and asdict(self.fractions),
            "classes": self.classes,
            "training_jets": None
            if self.training_jets is None
            else torch.tensor(self.training_jets),
            "widths_converged": self.widths_converged,
            "members": members,
            "spread_scale": self.spread_scale,
        }
        if self.reference is not None:
            arrays = vars(self.reference) | {"member_choices": self.member_choices}
            content["reference"] = {name: torch.tensor(x) for name, x in arrays.items()}
        write_checkpoint(content, path)

    def _describe_network(self) -> dict[str, Any]:
        weights = {name: value.cpu() for name, value in self.network.state_dict().items()}
        return {"weights": weights, **{name: getattr(self, name) for name in NETWORK_FIELDS}}


def check_same_tagger(stored: str, tagger: str) -> None:
    """Raise unless `stored` and `tagger` match. A custom class may have changed its module."""
    same_type = is_custom_tagger(stored) == is_custom_tagger(tagger)
    if not same_type or get_class_name(stored) != get_class_name(tagger):
        raise JetgaugeError(f"holds a model of {stored!r:.200}, not of {tagger}")


def load_model(path: PathLike, tagger: str | None = None) -> Model:
    """Read a model file, without executing code from it or importing a module that it names.

    A model of a custom tagger therefore requires its `module:Class` as `tagger`.
    """
    with add_error_context(path, OSError):
        content = read_checkpoint(path)
        check_format_header(content if isinstance(content, dict) else {}, *FORMAT)
        if tagger is None and is_custom_tagger(content["tagger"]):
            raise JetgaugeError(
                f"its network is the class {content['tagger']!r:.200}; if you trust that code, "
                "name it as the tagger (--tagger MODULE:CLASS)"
            )
        tagger = tagger or content["tagger"]
        check_same_tagger(content["tagger"], tagger)
    members = tuple(_build_model(content | x, tagger, path) for x in content.get("members", ()))
    reference = {name: x.numpy() for name, x in content.get("reference", {}).items()}
    return replace(
        members[0] if members else _build_model(content, tagger, path),
        provenance=content["provenance"],
        fractions=content["fractions"] and Fractions(**content["fractions"]),
        training_jets=get_training_jets(content),
        members=members,
        spread_scale=content.get("spread_scale"),
        member_choices=reference.pop("member_choices", None),
        reference=JointOutputs(**reference) if reference else None,
    )


def _build_model(content: dict[str, Any], tagger: str, path: PathLike) -> Model:
    with add_error_context(path, OSError), use_seed(0):
        inputs, architecture = Inputs.from_dict(content["inputs"]), content["architecture"]
        if any(name.startswith(OutputStack.PREFIX) for name in content["weights"]):
            network: Tagger = OutputStack(inputs, lambda x: build_tagger(tagger, x, architecture))
        else:
            network = build_tagger(tagger, inputs, architecture)
    with add_error_context(f"{path} does not fit the current code of {tagger}", RuntimeError):
        network.load_state_dict(content["weights"], assign=True)
    fields = {name: content[name] for name in ("tagger", "architecture", *NETWORK_FIELDS)}
    return Model(network=network.eval(), classes=content.get("classes", {}), **fields)


def get_training_jets(content: dict[str, Any]) -> np.ndarray | None:
    """`Model.training_jets`, from the `content` of a model file."""
    signatures = content.get("training_jets")
    return None if signatures is None else signatures.numpy()
