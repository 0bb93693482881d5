"""OmniLearn's point-edge transformer, in its second version, from the package omnilearned."""

import re
from typing import Any

import torch
from omnilearned.layers import InteractionBlock, LocalEmbeddingBlock
from omnilearned.network import PET2
from torch import Tensor, nn

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets
from jetgauge.jets.features import KINEMATIC_FEATURES
from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.graph import compute_distances, find_tower_jets, merge_ties
from jetgauge.taggers.particles import TYPES, Conditioning, Group, Particles, ParticleTagger

TAGGERS = {
    "omnilearn": Entry(
        "OmniLearn",
        "OmniLearn",
        paper=Preset(
            {"width": 128, "blocks": 8, "heads": 8, "head_blocks": 2, "tokens": 4}
            | {"neighbours": 10, "interactions": True, "dropout": 0.0},
            {"optimiser": "lion", "learning_rate": 5e-4, "weight_decay": 0.5}
            | {"schedule": "cosine", "epochs": 15, "batch_size": 64, "max_particles": 150}
            | {"patience": 15},
            cost=60,
            memory_mb=3000,
            fine_tuning={"learning_rate": 5e-6, "new_layer_rate_factor": 5.0}
            | {"weight_decay": 0.1, "epochs": 10},
        ),
        small=Preset(
            {"width": 16, "blocks": 2, "heads": 1, "head_blocks": 1, "tokens": 2}
            | {"neighbours": 3, "interactions": False},
            {"epochs": 6, "batch_size": 64},
            cost=2,
        ),
        requires="omnilearned~=0.2.0",
    )
}
# The package's inputs, in its order and unscaled, as its checkpoints expect them.
COLUMNS = [KINEMATIC_FEATURES.index(name) for name in ("delta_rapidity", "delta_phi")]
COLUMNS += [KINEMATIC_FEATURES.index(name) for name in ("log_pt", "log_energy")]
CPU_GROUP_WIDTH = 32_000  # particles times channels
# In a checkpoint: for diffusion, and for inputs that jetgauge lacks or encodes differently.
_UNUSED = re.compile(r"net\.body\.(MPFourier|(time|cond|add|pid)_embed)\.")


def _compute_distance_ranks(points: Tensor) -> Tensor:
    """(G, N, N) ranks by distance, the earlier of two particles first.

    The package's own distances lose close pairs to rounding, and break ties by the padding.
    """
    has_towers = find_tower_jets(points)[:, None, None]
    order = merge_ties(compute_distances(points), has_towers).argsort(stable=True)
    ranks = torch.arange(points.shape[1], device=points.device).expand_as(order)
    return torch.empty_like(order).scatter_(2, order, ranks)


def _cast_attention_mask(
    _: nn.Module, args: tuple, options: dict[str, Any]
) -> tuple[tuple, dict[str, Any]]:
    """The package's masks are float32, which silently corrupts a float64 attention."""
    if options.get("attn_mask") is not None:
        options["attn_mask"] = options["attn_mask"].type_as(options["query"])
    return args, options


def _cast_particles_to_float64(_: nn.Module, args: tuple) -> tuple:
    """A pair's mass has cosh - cos, which in float32 is mostly rounding if the two are close."""
    *leading_args, particles, mask = args
    return *leading_args, particles.double(), mask


def _cast_to_weight_dtype(layer: nn.Module, args: tuple) -> Tensor:
    return args[0].type_as(next(layer.parameters()))


class OmniLearn(ParticleTagger):
    lion_betas = (0.95, 0.98)
    # Those of the package, and the layers that replace its embedding of further inputs.
    new_layers = (
        *("net.classifier.out", "net.body.local_physics", "net.body.embed", "net.body.interaction"),
        *("embed_types", "condition"),
    )

    def __init__(
        self,
        inputs: Inputs,
        width: int,
        blocks: int,
        heads: int,
        head_blocks: int,
        tokens: int,
        neighbours: int,
        interactions: bool,
        dropout: float,
    ) -> None:
        super().__init__(inputs)
        self.neighbours = neighbours
        self.net = PET2(
            len(COLUMNS),
            use_int=interactions,
            add_info=True,
            num_classes=inputs.output_count,
            base_dim=width,
            num_transformers=blocks,
            num_transformers_head=head_blocks,
            num_tokens=tokens,
            num_heads=heads,
            mlp_drop=dropout,
            attn_drop=dropout,
            K=neighbours,
            num_coord=2,
        )
        self.net.body.local_physics.pairwise_distance = _compute_distance_ranks
        for layer in self.net.modules():
            if isinstance(layer, InteractionBlock | LocalEmbeddingBlock):
                layer.register_forward_pre_hook(_cast_particles_to_float64)
                layer.mlp.register_forward_pre_hook(_cast_to_weight_dtype)
            if isinstance(layer, nn.MultiheadAttention):
                layer.register_forward_pre_hook(_cast_attention_mask, with_kwargs=True)
        # The package adds this to each embedded particle. It carries the types and r here.
        self.net.body.add_embed = nn.Identity()
        self.embed_types = nn.Linear(TYPES, width, bias=False)
        nn.init.zeros_(self.embed_types.weight)
        self.condition = Conditioning(inputs, width)

    def has_weight_decay(self, name: str, parameter: Tensor) -> bool:
        return not any(keyword in name for keyword in self.net.no_weight_decay())

    def adapt(self, jets: Jets) -> None:
        """The package computes masses and angles from its inputs, so they stay as they are."""

    def convert_foreign_weights(self, content: Any) -> dict[str, Tensor]:
        """From a checkpoint of `omnilearned train`: the body, and the head but for its classes."""
        if not (isinstance(content, dict) and isinstance(content.get("body"), dict)):
            return super().convert_foreign_weights(content)
        stored = {f"net.body.{name}": value for name, value in content["body"].items()}
        head = content.get("classifier_head", {})
        stored |= {f"net.classifier.{name}": head[name] for name in head if name[:4] != "out."}
        if missing := [
            name for name in self.state_dict() if name.startswith("net.body") and name not in stored
        ]:
            raise JetgaugeError(
                f"lacks {missing[0]}; set the architecture to that of the checkpoint"
            )
        return {name: value for name, value in stored.items() if not _UNUSED.match(name)}

    def forward(self, batch: Particles, r: Tensor | None = None) -> Tensor:
        rows = batch.features[:, COLUMNS]
        rows[:, 2] += 1e-6 * (rows[:, 2] == 0)  # The package treats a pT of 1 GeV as padding.
        extra_embedding = self.condition(self.embed_types(batch.types), batch, r)

        def compute_logits(group: Group) -> Tensor:
            with self.autocast():
                tokens = self.net.body(group.pad(rows), add_info=group.pad(extra_embedding))
            return self.net.classifier(tokens.type_as(rows)).squeeze(1)

        return batch.by_length(
            compute_logits, self.neighbours + 1, CPU_GROUP_WIDTH // extra_embedding.shape[1]
        )
