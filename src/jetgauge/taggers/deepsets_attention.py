"""Deep Sets with attention: a transformer encoder with no positional encoding, and mean pooling."""

from torch import Tensor, nn

from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.particles import FEATURES, Conditioning, Group, Particles, ParticleTagger

TAGGERS = {
    "deepsets_attention": Entry(
        "AttentiveDeepSets",
        "Deep Sets + attention",
        paper=Preset(
            {"width": 32, "blocks": 4, "heads": 4, "dense": 64, "dropout": 0.1},
            {"optimiser": "adam", "learning_rate": 1e-3, "schedule": "constant"}
            | {"weight_decay": 0, "batch_size": 32, "epochs": 100, "patience": 10},
            cost=2,
        ),
        small=Preset({"blocks": 2, "dropout": 0.0}, {"epochs": 8, "batch_size": 64}),
    )
}


class AttentiveDeepSets(ParticleTagger):
    def __init__(
        self, inputs: Inputs, width: int, blocks: int, heads: int, dense: int, dropout: float
    ) -> None:
        super().__init__(inputs)
        self.embed = nn.Linear(FEATURES, width)
        self.condition = Conditioning(inputs, width)
        self.blocks = nn.ModuleList()
        for _ in range(blocks):
            block = nn.TransformerEncoderLayer(
                width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            block.self_attn.dropout = dropout  # applies only to the attention weights
            self.blocks.append(block)
        self.head = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, dense),
            nn.GELU(),
            nn.Linear(dense, inputs.output_count),
        )

    def forward(self, batch: Particles, r: Tensor | None = None) -> Tensor:
        embedded = self.condition(self.embed(batch.features), batch, r)

        def encode_group(group: Group) -> Tensor:
            tokens = group.pad(embedded)
            with self.autocast():
                for block in self.blocks:
                    tokens = block(tokens, src_key_padding_mask=~group.mask)
            return group.mean(tokens.type_as(embedded))

        return self.head(batch.by_length(encode_group)).squeeze(1)
