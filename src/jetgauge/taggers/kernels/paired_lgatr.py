"""L-GATr's forward pass on a CPU, with the parameters of the `lgatr` package, its reference.

An equivariant linear map mixes each of a multivector's 16 components only with itself and with its
dual. So T tokens with C channels are a (16, C, T) tensor in which duals are adjacent, and a layer
is eight small matrix products. Scalars are (S, T).
"""

from typing import Any

import torch
from torch import Tensor, nn

from jetgauge.taggers.kernels.multivectors import GRADES, ORDER, GeometricProduct, build_algebra


class _PairProducts(torch.autograd.Function):
    """A linear layer. Autograd would allocate a whole tensor for the gradient of each slice."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, s: Tensor, pairs: Tensor, from_scalars: Tensor, to_scalars: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x := x.reshape(8, -1, x.shape[2]), s, pairs, from_scalars, to_scalars)
        y = pairs @ x
        y[0].addmm_(from_scalars, s)
        return y.view(16, -1, x.shape[2]), to_scalars @ x[0]

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor, s_grad: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        x, s, pairs, from_scalars, to_scalars = ctx.saved_tensors
        y_grad = y_grad.reshape(8, -1, x.shape[2])
        x_grad = pairs.mT @ y_grad
        x_grad[0].addmm_(to_scalars.T, s_grad)
        input_grads = x_grad.view(16, -1, x.shape[2]), from_scalars.T @ y_grad[0]
        return *input_grads, y_grad @ x.mT, y_grad[0] @ s.T, s_grad @ x[0].T


def _normalise(x: Tensor, s: Tensor, epsilon: Tensor) -> tuple[Tensor, Tensor]:
    """EquiLayerNorm without weights, over the C of (16, C, ...) and the S of (S, ...)."""
    by_grade = (torch.eye(5)[:, GRADES] * build_algebra().metric).to(x)
    norms = torch.tensordot(by_grade, x * x, 1).abs().sum(dim=0).mean(dim=0)
    s = s - s.mean(dim=0)
    return x * norms.clamp(min=epsilon).rsqrt(), s * ((s * s).mean(dim=0) + 1e-5).rsqrt()


class _Linear:
    """An EquiLinear's matrices. They absorb the weights of the `norm` that precedes it."""

    def __init__(self, layer: Any, norm: Any = None) -> None:
        pairs = torch.einsum(
            "oib,bpuv->puovi", layer.weight, build_algebra().basis.to(layer.weight)
        )
        # The package interleaves each channel's scalar and pseudoscalar.
        from_scalars = layer.s2mvs.weight.unflatten(0, (-1, 2)).transpose(0, 1).flatten(0, 1)
        to_scalars, scalars = pairs.new_zeros(0, *pairs.shape[3:]), from_scalars[:0]
        if layer.mvs2s:
            to_scalars, scalars = layer.mvs2s.weight.unflatten(1, (-1, 2)).mT, layer.s2s.weight
        if norm:
            scale = norm.weight_mv.T[GRADES].view(8, 1, 1, 2, -1)
            pairs, to_scalars = pairs * scale, to_scalars * scale[0, 0]
            from_scalars, scalars = from_scalars * norm.weight_s, scalars * norm.weight_s
        self.has_bias = layer.s2mvs.bias is not None
        if self.has_bias:  # It becomes the weight of a scalar input of 1.
            bias = layer.s2mvs.bias.view(-1, 2).T.reshape(-1, 1)
            from_scalars = torch.cat([from_scalars, bias], dim=1)
            scalars = torch.cat(
                [scalars, layer.mvs2s.bias[:, None] if layer.mvs2s else bias[:0]], dim=1
            )
        self.matrices = pairs.flatten(3).flatten(1, 2), from_scalars, to_scalars.flatten(1), scalars

    def __call__(self, x: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        s = nn.functional.pad(s, (0, 0, 0, 1), value=1.0) if self.has_bias else s
        y, scalars = _PairProducts.apply(x, s, *self.matrices[:3])
        return y, torch.addmm(scalars, self.matrices[3], s)


class _Block:
    def __init__(self, block: Any) -> None:
        attention, (bilinear, gate, last) = block.attention, block.mlp.layers
        self.epsilon, self.head_scale = block.norm1.epsilon, attention.head_scale
        self.activate = gate.nonlinearity
        self.qkv = _Linear(attention.qkv_module.in_linear, block.norm1)
        self.left, self.right = (
            _Linear(x, block.norm2) for x in (bilinear.linear_left, bilinear.linear_right)
        )
        self.attention_out, self.last = _Linear(attention.out_linear), _Linear(last)
        self.bilinear_out, self.scalar_weight = _Linear(bilinear.linear_out), block.norm2.weight_s

    def _attend(
        self, x: Tensor, s: Tensor, mask: Tensor, query_count: int
    ) -> tuple[Tensor, Tensor]:
        """The outputs for the first `query_count` tokens of each jet."""
        head_count, (x, s) = len(self.head_scale), self.qkv(*_normalise(x, s, self.epsilon))
        shape = (3, -1, head_count, *mask.shape)
        x, s = _normalise(
            x.view(16, *shape).transpose(1, 2), s.view(shape).transpose(0, 1), self.epsilon
        )
        mv_width = 16 * x.shape[1]
        # (3, G, heads, N, features)
        qkv = torch.cat([x.permute(2, 4, 3, 5, 0, 1).flatten(4), s.permute(1, 3, 2, 4, 0)], dim=4)
        query, key, value = qkv.unbind()
        signs = build_algebra().metric.repeat_interleave(x.shape[1]).to(x)
        query = query[:, :, :query_count] * nn.functional.pad(signs, (0, len(s)), value=1.0)
        output = nn.functional.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        x, s = (output * self.head_scale[:, None, None]).split([mv_width, len(s)], dim=3)
        x, s = x.unflatten(3, (16, -1)).permute(3, 1, 4, 0, 2), s.permute(1, 3, 0, 2)
        return self.attention_out(x.flatten(3).flatten(1, 2), s.flatten(2).flatten(0, 1))

    def __call__(
        self, x: Tensor, s: Tensor, mask: Tensor, query_count: int
    ) -> tuple[Tensor, Tensor]:
        changes = self._attend(x, s, mask, query_count)
        if query_count < mask.shape[1]:
            x, s = (v.unflatten(-1, mask.shape)[..., :query_count].flatten(-2) for v in (x, s))
        x, s = x + changes[0], s + changes[1]
        inputs = _normalise(x, s, self.epsilon)
        product = GeometricProduct.apply(self.left(*inputs)[0], self.right(*inputs)[0])
        hidden = self.bilinear_out(product, inputs[1] * self.scalar_weight[:, None])
        hidden = _normalise(*hidden, self.epsilon)
        changes = self.last(hidden[0] * self.activate(hidden[0][0]), self.activate(hidden[1]))
        return x + changes[0], s + changes[1]


class PairedNetwork:
    """The matrices of an `lgatr.LGATr`, which all groups of a batch share."""

    def __init__(self, network: Any) -> None:
        self.first, self.last = _Linear(network.linear_in), _Linear(network.linear_out)
        self.blocks = [_Block(block) for block in network.blocks]

    def __call__(self, multivectors: Tensor, scalars: Tensor, mask: Tensor) -> Tensor:
        """The (G, outputs) scalars of the first token, from (G, N, 16), (G, N, S) and (G, N)."""
        x, s = self.first(multivectors.flatten(0, 1).T[ORDER, None], scalars.flatten(0, 1).T)
        for block in self.blocks:
            x, s = block(x, s, mask, 1 if block is self.blocks[-1] else mask.shape[1])
        return self.last(x, s)[1].T
