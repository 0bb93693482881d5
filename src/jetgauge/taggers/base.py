"""The interface between a tagger and the training and prediction code."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets
from jetgauge.settings import ExtraFeatures
from jetgauge.taggers.extra_features import ExtraFeatureEncoder


@dataclass(frozen=True)
class Inputs:
    """The specification of a tagger's inputs. It is stored in the model file."""

    max_particles: int
    particle_ids: bool
    conditions: int = 0  # the length of r
    extra_features: ExtraFeatures = ExtraFeatures()
    output_count: int = 1  # 1: one logit for signal; more: the logits of a softmax

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        extra_features = ExtraFeatures(**fields.get("extra_features", {}))
        return replace(cls(**fields), extra_features=extra_features)


class Tagger(nn.Module):
    """Maps a batch of jets, and r if conditional, to logits."""

    bf16_devices: tuple[str, ...] = ("cpu", "cuda")  # where precision `auto` may select bfloat16
    gpu_batch_particles = 200_000  # particles per prediction batch on a GPU
    lion_betas = (0.9, 0.99)  # used if the optimiser is Lion
    new_layers: tuple[str, ...] = ()  # key prefixes, for `Training.new_layer_rate_factor`

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs
        self.extra_features = ExtraFeatureEncoder(inputs.extra_features, inputs.max_particles)
        self.compute_dtype = torch.float32  # for the hidden layers; logits keep full precision

    def as_tensor(self, values: Any) -> Tensor:
        """`values` on the tagger's device, in the dtype of its parameters."""
        return torch.as_tensor(values).to(next(self.parameters()))

    def autocast(self) -> torch.autocast:
        """A context in which matrix multiplications run in `compute_dtype`."""
        device = next(self.parameters()).device.type
        return torch.autocast(device, torch.bfloat16, self.compute_dtype == torch.bfloat16)

    def adapt(self, jets: Jets) -> None:
        """Fit the preprocessing to the training `jets`, once. Store it in buffers to save it."""

    def has_weight_decay(self, name: str, parameter: Tensor) -> bool:
        """Whether the optimiser decays `parameter`, whose key in the state_dict is `name`."""
        return True

    def remap_weights(self, weights: dict[str, Tensor], inputs: Inputs) -> dict[str, Tensor]:
        """Adapt `weights`, from this architecture with different `inputs`, to this network.

        In fine-tuning, weights that are omitted or have another shape keep their initial values.
        """
        return weights

    def convert_foreign_weights(self, content: Any) -> dict[str, Tensor]:
        """Convert `content`, another program's checkpoint, to this network's state_dict keys.

        Every returned weight must match in key and shape. Omitted ones keep their initial values.
        """
        expected_keys = self.state_dict().keys()
        if not isinstance(content, dict):
            reason = f"expected a dict, got {type(content).__name__}"
        elif unexpected_keys := [key for key in content if key not in expected_keys]:
            reason = f"unexpected key {unexpected_keys[0]!r}"
        elif missing_keys := [key for key in expected_keys if key not in content]:
            reason = f"missing key {missing_keys[0]!r}"
        else:
            return content
        raise JetgaugeError(
            f"neither a jetgauge model nor a state_dict of {type(self).__name__}: {reason}"
        )

    def prepare(self, jets: Jets) -> Any:
        """The batch for `forward`: weight-independent preprocessing, shared by all weight draws."""
        raise NotImplementedError

    def forward(self, batch: Any, r: Tensor | None = None) -> Tensor:
        """Logits from the result of `prepare` and, if conditional, (J, conditions) `r`.

        Their shape is (J,), or (J, output_count) if `inputs.output_count` is above 1.
        """
        raise NotImplementedError
