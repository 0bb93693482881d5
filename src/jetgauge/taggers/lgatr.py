"""The Lorentz-equivariant geometric algebra transformer (arXiv:2405.14806), from `lgatr`."""

import torch
from lgatr import LGATr, embed_vector, get_spurions
from torch import Tensor, nn

from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.graph import has_kernels
from jetgauge.taggers.kernels.paired_lgatr import PairedNetwork
from jetgauge.taggers.particles import (
    FEATURES,
    TYPES,
    Conditioning,
    Group,
    Particles,
    ParticleTagger,
)

TAGGERS = {
    "lgatr": Entry(
        "LorentzTransformer",
        "L-GATr",
        paper=Preset(
            {"multivectors": 16, "scalars": 32, "blocks": 12, "heads": 8, "beams": True},
            {"optimiser": "lion", "learning_rate": 3e-4, "weight_decay": 0.2}
            | {"schedule": "cosine", "epochs": 21, "max_particles": 200},
            cost=150,
            memory_mb=6000,
        ),
        small=Preset(
            {"multivectors": 2, "scalars": 16, "blocks": 2, "heads": 2},
            {"epochs": 3, "batch_size": 64},
            cost=4,
        ),
        requires="lgatr~=2.0.0",
    )
}
CPU_GROUP_WIDTH = 20_000  # particles times scalar channels
MOMENTUM_UNIT = 20.0  # GeV


class LorentzTransformer(ParticleTagger):
    """A jet's tokens are a class token, the beam and time axes (if `beams`), and its particles.

    With `beams`, the particles' scalars include the frame-dependent kinematic features.
    """

    bf16_devices = ()  # The Minkowski product of nearly collinear momenta suffers cancellation.
    fits_numba = True  # An export turns it off, since a kernel leaves no trace.
    leading: Tensor  # the multivectors of the tokens that precede the particles

    def __init__(
        self, inputs: Inputs, multivectors: int, scalars: int, blocks: int, heads: int, beams: bool
    ) -> None:
        super().__init__(inputs)
        self.beams = beams
        axes = get_spurions() if beams else torch.empty(0, 16)
        self.register_buffer("leading", nn.functional.pad(axes, (0, 0, 1, 0)))
        self.leading_scalars = nn.Parameter(torch.randn(1 + len(axes), scalars))
        self.embed = nn.Linear(FEATURES if beams else TYPES, scalars)
        self.condition = Conditioning(inputs, scalars)
        self.net = LGATr(
            num_blocks=blocks,
            in_mv_channels=1,
            out_mv_channels=1,
            hidden_mv_channels=multivectors,
            in_s_channels=scalars,
            out_s_channels=inputs.output_count,
            hidden_s_channels=scalars,
            attention={"num_heads": heads, "attn_ratio": 2, "head_scale": True},
            mlp={"mlp_ratio": 2},
            primitives={"sparse_gp": False},  # The dense form is faster without torch.compile.
        )

    def forward(self, batch: Particles, r: Tensor | None = None) -> Tensor:
        scalars = self.embed(batch.features if self.beams else batch.types)
        scalars = self.condition(scalars, batch, r)
        vectors = embed_vector(batch.momenta / MOMENTUM_UNIT).type_as(scalars)
        paired = PairedNetwork(self.net) if self.fits_numba and has_kernels(scalars) else None

        def compute_logits(group: Group) -> Tensor:
            multivector_tokens, scalar_tokens = (
                torch.cat([leading.expand(len(group.jets), -1, -1), group.pad(rows)], dim=1)
                for leading, rows in ((self.leading, vectors), (self.leading_scalars, scalars))
            )
            mask = nn.functional.pad(group.mask, (len(self.leading_scalars), 0), value=True)
            if paired:
                return paired(multivector_tokens, scalar_tokens, mask).squeeze(1)
            _, output_scalars = self.net(
                multivector_tokens[:, :, None], scalar_tokens, attn_mask=mask[:, None, None]
            )
            return output_scalars[:, 0].squeeze(1)

        return batch.by_length(
            compute_logits, cpu_rows=CPU_GROUP_WIDTH // scalars.shape[1] if paired else 0
        )
