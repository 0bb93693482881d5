"""A `ParT`'s forward pass on unpadded particles, with the parameters of weaver's modules.

`cpu_part` and `gpu.part` provide its operators.
"""

from typing import Any, Protocol

from torch import Tensor, nn


class Operators(Protocol):
    """The kernels of a device, for one batch of P particles, whose pairs they have embedded."""

    features: Tensor  # (P, F) after the input's batch normalisation
    extra_features: Tensor | None
    jet_index: Tensor  # (P,)
    jet_count: int

    def project(
        self,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: Any = None,
        gelu: bool = False,
        dropout: float = 0.0,
    ) -> Tensor:
        """linear(norm(dropout(gelu(rows)))), in the network's `compute_dtype`."""

    def add_residual(
        self,
        branch: Tensor,
        residual: Tensor,
        dropout: float,
        norm: Any = None,
        scale: Tensor | None = None,
    ) -> Tensor:
        """dropout(norm(branch)) + scale * residual, in float32."""

    def attend(self, qkv: Tensor, dropout: float) -> Tensor:
        """(P, C) from the (P, 3 C) queries, keys and values, with the pairs' bias."""

    def attend_tokens(
        self, queries: Tensor, token_kv: Tensor, particle_kv: Tensor, head_count: int
    ) -> Tensor:
        """(J, C) attention of each class token over itself and its jet's particles."""


def _finish_block(operators: Operators, block: Any, attended: Tensor, residual: Tensor) -> Tensor:
    """The part of weaver's `Block` after the attention, on (N, C) rows."""
    dropout, act_dropout = (x.p * x.training for x in (block.dropout, block.act_dropout))
    scale, projection = (
        block.c_attn[:, None].expand(-1, block.head_dim).flatten(),
        block.attn.out_proj,
    )
    rows = operators.project(attended, projection.weight * scale[:, None], projection.bias * scale)
    residual = operators.add_residual(rows, residual, dropout, norm=block.post_attn_norm)
    rows = operators.project(residual, block.fc1.weight, block.fc1.bias, block.pre_fc_norm)
    rows = operators.project(
        rows, block.fc2.weight, block.fc2.bias, block.post_fc_norm, True, act_dropout
    )
    return operators.add_residual(rows, residual, dropout, scale=block.w_resid)


def compute_logits(network: Any, operators: Operators, r: Tensor | None) -> Tensor:
    net, rows = network.net, operators.features
    layers = list(net.embed.embed)  # LayerNorm, Linear and GELU, repeated
    for depth, (norm, linear) in enumerate(zip(layers[::3], layers[1::3], strict=True)):
        rows = operators.project(rows, linear.weight, linear.bias, norm, gelu=depth > 0)
    rows = nn.functional.gelu(rows.float())
    if operators.extra_features is not None:
        rows = rows + operators.extra_features @ network.condition.extra_features
    if r is not None:
        rows = rows + (r @ network.condition.weight).index_select(0, operators.jet_index)
    for block in net.blocks:
        projection, dropout = block.attn.in_proj, block.attn.dropout * block.training
        qkv = operators.project(rows, projection.weight, projection.bias, block.pre_attn_norm)
        rows = _finish_block(operators, block, operators.attend(qkv, dropout), rows)
    tokens = net.cls_token[0].expand(operators.jet_count, -1)
    for block in net.cls_blocks:  # Their attention has no dropout.
        projection, sizes = block.attn.in_proj, [block.embed_dim, 2 * block.embed_dim]
        query, key_value = zip(
            projection.weight.split(sizes), projection.bias.split(sizes), strict=True
        )
        token_kv, particle_kv = (
            operators.project(x, *key_value, block.pre_attn_norm) for x in (tokens, rows)
        )
        attended = operators.attend_tokens(
            operators.project(tokens, *query), token_kv, particle_kv, block.num_heads
        )
        tokens = _finish_block(operators, block, attended, tokens)
    return net.fc(net.norm(tokens)).squeeze(1)
