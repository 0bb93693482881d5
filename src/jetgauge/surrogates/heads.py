"""Output heads, which map (T, width) hidden states to the next token: a cell, or the stop token.

Both heads mask the cells with a lower index than the previous cell. A set of cells then has exactly
one sequence, so the likelihood ratio uses no information that a permutation-invariant tagger lacks.

With C cells, token C is the start token as an input and the stop token as an output. A head scores
`target`, or samples it if it is None. It returns the (T,) tokens and their log probabilities.
"""

import math

import torch
from torch import Tensor, nn

JOINT_ROWS = 256  # rows per chunk of the joint head, which bounds the memory for logits


def _select_token(
    logits: Tensor, target: Tensor | None, generator: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    log_probability = logits.log_softmax(dim=1)
    if target is None:
        # Inverse-CDF sampling in float64, so that the frequency of a rare token is its probability.
        cdf = log_probability.exp().cumsum(dim=1, dtype=torch.float64)
        uniform = torch.rand(len(cdf), 1, generator=generator, dtype=cdf.dtype, device=cdf.device)
        target = torch.searchsorted(cdf, uniform * cdf[:, -1:], right=True)[:, 0]
    return target, log_probability.gather(1, target[:, None])[:, 0]


def decode_tokens(tokens: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """(T, 3) pT, rapidity and phi bins. The start or stop token has the extra pT bin `shape[0]`."""
    return torch.stack(
        [tokens // (shape[1] * shape[2]), tokens // shape[2] % shape[1], tokens % shape[2]], 1
    )


class FactorisedHead(nn.Module):
    """Predicts the pT bin or the stop token, then the rapidity bin, then the phi bin."""

    is_capturable = True  # It has static shapes, and never synchronises with a GPU.

    def __init__(self, shape: tuple[int, int, int], width: int) -> None:
        super().__init__()
        self.shape, self.width = shape, width
        self.spread = nn.Linear(width, 3 * width)
        # A pT logit has one term for the bin, and one for its offset from the previous bin.
        self.pt = nn.Linear(width, 2 * (shape[0] + 1))
        self.angles = nn.ModuleList(nn.Linear(width, bins) for bins in shape[1:])
        # Each bin has a second embedding, used when the cell order constrains the next axis.
        self.chosen = nn.ModuleList(nn.Embedding(2 * (bins + 1), width) for bins in shape[:2])

    def forward(
        self,
        states: Tensor,
        previous: Tensor,
        target: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        special_token, stop_bin = math.prod(self.shape), self.shape[0]
        started = previous != special_token
        lowest = decode_tokens(previous * started, self.shape).unbind(1)
        target_bins = [None] * 3 if target is None else decode_tokens(target, self.shape).unbind(1)
        hidden = self.spread(states).chunk(3, dim=1)

        bin_logits, offset_logits = self.pt(hidden[0].relu()).chunk(2, dim=1)
        offset = torch.arange(stop_bin + 1, device=states.device) - lowest[0][:, None]
        excluded = offset < 0
        excluded[:, stop_bin] = ~started  # a jet has at least one particle
        offset[:, stop_bin] = stop_bin
        logits = bin_logits + offset_logits.gather(1, offset.clamp_(min=0))
        logits = logits.masked_fill(excluded, -math.inf)
        choice, total = _select_token(logits, target_bins[0], generator)

        token, is_cell, tied, context = choice, choice != stop_bin, started, 0
        for axis, (output, embedding) in enumerate(zip(self.angles, self.chosen, strict=True), 1):
            tied = tied & (choice == lowest[axis - 1])
            context = context + embedding(2 * choice + tied)
            logits = output((hidden[axis] + context).relu())
            bins = torch.arange(self.shape[axis], device=states.device)
            logits = logits.masked_fill(bins < (lowest[axis] * tied)[:, None], -math.inf)
            choice, log_probability = _select_token(logits, target_bins[axis], generator)
            token = token * self.shape[axis] + choice
            total = total + log_probability * is_cell
        return token.clamp(max=special_token), total


class JointHead(nn.Module):
    """A logit for each cell and for the stop token, as in the paper."""

    is_capturable = False

    def __init__(self, shape: tuple[int, int, int], width: int) -> None:
        super().__init__()
        self.special_token = math.prod(shape)
        self.output = nn.Linear(width, self.special_token + 1)

    def forward(
        self,
        states: Tensor,
        previous: Tensor,
        target: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        started = previous != self.special_token
        # Rows are sorted by lowest allowed cell, so a chunk skips the logits masked in all rows.
        lowest, order = (previous * started).sort()
        first_cells, results = lowest[::JOINT_ROWS].tolist(), []
        for first, rows, row_lowest in zip(
            first_cells, order.split(JOINT_ROWS), lowest.split(JOINT_ROWS), strict=True
        ):
            weight, bias = self.output.weight[first:], self.output.bias[first:]
            logits = nn.functional.linear(states[rows], weight, bias)
            with torch.no_grad():  # A masked token has probability 0, and so gradient 0.
                tokens = torch.arange(first, int(row_lowest[-1]), device=states.device)
                logits[:, : len(tokens)].masked_fill_(tokens < row_lowest[:, None], -math.inf)
                logits[:, -1].masked_fill_(~started[rows], -math.inf)
            chunk_target = None if target is None else target[rows] - first
            choice, log_probability = _select_token(logits, chunk_target, generator)
            results.append((choice + first, log_probability))
        inverse_order = order.argsort()
        choices, log_probabilities = zip(*results, strict=True)
        return torch.cat(choices)[inverse_order], torch.cat(log_probabilities)[inverse_order]


HEADS = {"factorised": FactorisedHead, "joint": JointHead}
