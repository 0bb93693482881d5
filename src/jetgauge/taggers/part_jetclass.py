"""ParT as it was published with JetClass (arXiv:2202.03772), with weaver's inputs."""

from copy import deepcopy
from typing import Any

from torch import Tensor
from weaver.nn.model.ParticleTransformer import Embed

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.jets.container import Jets
from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.jetclass_inputs import (
    count_variables,
    extract_published_weights,
    prepare_particles,
)
from jetgauge.taggers.part import ParT
from jetgauge.taggers.particles import Particles

TAGGERS = {
    "part_jetclass": Entry(
        "JetClassParT",
        "ParT (JetClass)",
        paper=Preset(
            {"variables": "kinpid", "embedding": [128, 512, 128], "pair_embedding": [64, 64, 64]}
            | {"heads": 8, "blocks": 8, "class_blocks": 2, "dropout": 0.1},
            {"optimiser": "ranger", "learning_rate": 1e-3, "weight_decay": 0.01}
            | {"schedule": "cosine", "epochs": 20, "batch_size": 512, "max_particles": 128},
            cost=30,
            memory_mb=8000,
        ),
        small=Preset(
            {"embedding": [32, 32], "pair_embedding": [8], "heads": 2}
            | {"blocks": 2, "class_blocks": 1, "dropout": 0.0},
            {"epochs": 6, "batch_size": 64, "learning_rate": 3e-3, "max_particles": 128},
            cost=2,
        ),
        requires="weaver-core~=0.5.5",
    )
}


class JetClassParT(ParT):
    def __init__(self, inputs: Inputs, variables: str, **architecture: Any) -> None:
        super().__init__(inputs, **architecture)
        self.variable_set = variables
        self.net.embed = Embed(count_variables(variables), architecture["embedding"])
        # The kernels compute the standard features, from massless particles.
        self.fits_numba = self.fits_triton = False
        self.bf16_devices = ("cuda",)

    def adapt(self, jets: Jets) -> None:
        """The scaling of weaver's variables is fixed."""

    def convert_foreign_weights(self, content: Any) -> dict[str, Tensor]:
        """From weaver's state dict. Its last layer is kept only if it has as many outputs."""
        stored = extract_published_weights(
            self, content, "embed.input_bn.weight", self.variable_set
        )
        if stored is None:
            return super().convert_foreign_weights(content)
        has_head = len(stored.get("fc.0.bias", ())) == self.inputs.output_count
        stored = {key: x for key, x in stored.items() if has_head or not key.startswith("fc.")}
        # The package converts the layout of its older versions while it loads.
        net = deepcopy(self.net)
        with add_error_context("does not fit the architecture", RuntimeError):
            missing, unexpected = net.load_state_dict(stored, strict=False)
        if keys := [key for key in missing if not key.startswith("fc.")] + unexpected:
            raise JetgaugeError(f"does not fit the architecture in {keys[0]}")
        return {f"net.{key}": x for key, x in net.state_dict().items() if key not in missing}

    def prepare(self, jets: Jets) -> Particles:
        return prepare_particles(self, jets, self.variable_set)
