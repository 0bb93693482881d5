"""The CPU kernels against their PyTorch reference implementations and brute force."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from jetgauge.jets.container import compute_offsets
from jetgauge.taggers.edgeconv import EdgeConv
from jetgauge.taggers.graph import Graph
from jetgauge.taggers.kernels.attention import apply_fused_attention

COUNTS = [1, 2, 7, 8, 9, 31, 32, 33, 1, 100, 65]
OFFSETS = torch.from_numpy(compute_offsets(np.array(COUNTS)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("dimensions", "k"), [(2, 7), (32, 7), (5, 16)])
@pytest.mark.parametrize("binned", [False, True])
def test_neighbours_match_brute_force_and_break_ties_by_index(dtype, dimensions, k, binned):
    points = torch.randn(sum(COUNTS), dimensions, generator=torch.Generator().manual_seed(0))
    points = points.round() if binned else points
    graph = Graph.from_points(points.to(dtype), OFFSETS, k)
    expected = []
    for start, stop in zip(OFFSETS.tolist(), OFFSETS[1:].tolist(), strict=False):
        for i in range(start, stop):
            distances = (points.double() - points[i]).square().sum(dim=1).tolist()
            candidates = sorted((distances[j], j) for j in range(start, stop) if j != i)
            expected += [(i, j) for _, j in candidates[:k]] or [(i, i)]
    assert list(zip(graph.targets.tolist(), graph.sources.tolist(), strict=True)) == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rounding_does_not_decide_between_equidistant_towers(dtype):
    cells = torch.randperm(400, generator=torch.Generator().manual_seed(0))[: sum(COUNTS)]
    towers = torch.stack([cells // 20, cells % 20], dim=1)
    expected = Graph.from_points(towers.double(), OFFSETS, 7).sources
    points = (0.1 * towers.double() - 0.7654321).float().to(dtype)
    assert Graph.from_points(points, OFFSETS, 7).sources.tolist() == expected.tolist()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("widths", [(32, 32, 32), (64, 32), (32, 96, 64, 128)])
@pytest.mark.parametrize(
    ("dtype", "forward_rtol", "backward_rtol"),
    [(torch.float32, 1e-5, 1e-4), (torch.bfloat16, 0.01, 0.2)],
)
def test_fused_block_matches_float64_autograd(training, widths, dtype, forward_rtol, backward_rtol):
    torch.manual_seed(0)
    fused = EdgeConv(13, widths, bayesian=False).train(training)
    for norm in [*fused.norms, fused.shortcut_norm]:
        norm.weight.data.normal_()
        norm.bias.data.normal_(0, 0.5)
        norm.running_mean.normal_()
        norm.running_var.uniform_(0.5, 2)
    reference = deepcopy(fused).double()
    particles, upstream = torch.randn(sum(COUNTS), 13) + 0.5, torch.randn(sum(COUNTS), widths[-1])
    graph = Graph.from_points(particles[:, :2], OFFSETS, 7)

    def run_block(block, inputs, compute_dtype):
        out = block(inputs.requires_grad_(), graph, compute_dtype)
        gradients = torch.autograd.grad((out * upstream).sum(), [inputs, *block.parameters()])
        statistics = [buffer for buffer in block.buffers() if buffer.is_floating_point()]
        return out, [out, *statistics], gradients

    out, *results = run_block(fused, particles.clone(), dtype)
    _, *reference_results = run_block(reference, particles.double(), torch.float64)
    assert "EdgeConv" in out.grad_fn.name()
    tolerances = forward_rtol, backward_rtol
    for *tensors, rtol in zip(results, reference_results, tolerances, strict=True):
        for actual, expected in zip(*tensors, strict=True):
            assert (actual - expected).norm() <= rtol * expected.norm()
    with torch.no_grad():  # Without gradients, the kernel overwrites its buffers in place.
        assert torch.equal(fused(particles, graph, dtype), out)


def test_reference_block_in_bf16_matches_float32():
    torch.manual_seed(0)
    block, particles = EdgeConv(13, (32, 32), bayesian=False), torch.randn(sum(COUNTS), 13)
    graph = Graph.from_points(particles[:, :2], OFFSETS, 7)
    expected = block(particles, graph, torch.float32)
    block.fusable = False
    actual = block(particles, graph, torch.bfloat16)
    assert actual.dtype == torch.float32 and (actual - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fused_block_propagates_nan_within_its_jet(dtype):
    particles = torch.randn(sum(COUNTS), 4)
    particles[20, 0] = torch.nan
    graph = Graph.from_points(particles[:, :2], OFFSETS, 7)
    assert graph.sources.min() >= 0 and graph.sources.max() < len(particles)
    out = EdgeConv(4, (32, 32), bayesian=False).eval()(particles, graph, dtype)
    assert out[20].isnan().all() and out[: OFFSETS[4]].isfinite().all()


@pytest.mark.parametrize("training", [True, False])
def test_fused_input_norm_matches_float64_autograd(training):
    torch.manual_seed(0)
    layers = torch.nn.ModuleList([EdgeConv(13, (32, 32), bayesian=False), torch.nn.BatchNorm1d(13)])
    layers[1].weight.data.normal_()
    layers[1].running_mean.normal_()
    particles, upstream = 3 * torch.randn(sum(COUNTS), 13) + 5, torch.randn(sum(COUNTS), 32)
    graph, results = Graph.from_points(particles[:, :2], OFFSETS, 7), []
    for dtype in (torch.float32, torch.float64):
        block, norm = modules = deepcopy(layers).to(dtype).train(training)
        out = block(particles.to(dtype), graph, dtype, norm)
        gradients = torch.autograd.grad((out * upstream).sum(), [*modules.parameters()])
        results.append([out, norm.running_mean, norm.running_var, *gradients])
    for actual, expected in zip(*results, strict=True):
        # With batch statistics the next norm removes the bias, whose gradient is then 0.
        assert (actual - expected).norm() <= 1e-4 * expected.norm() + 1e-3


@pytest.mark.parametrize(("heads", "depth"), [(1, 1), (2, 16), (3, 24), (2, 32), (1, 70)])
@pytest.mark.parametrize("scale", [1, 8])  # A scale of 8 saturates the softmax.
def test_fused_attention_matches_float64_autograd(heads, depth, scale):
    torch.manual_seed(0)
    # With more sequences than chunks, shorter sequences reuse the scratch arrays of longer ones.
    offsets = compute_offsets(np.array(COUNTS * 2 + [129]))
    projected = (scale * torch.randn(offsets[-1], 3, heads, depth)).requires_grad_()
    upstream = torch.randn(offsets[-1], heads * depth)
    outputs = []
    for sequence in projected.double().split(np.diff(offsets).tolist()):
        query, key, value = sequence.unbind(1)
        scores = torch.einsum("ihd,jhd->hij", query, key) / depth**0.5
        causal_mask = torch.ones(len(sequence), len(sequence), dtype=torch.bool).triu(1)
        weights = scores.masked_fill(causal_mask, -np.inf).softmax(dim=2)
        outputs.append(torch.einsum("hij,jhd->ihd", weights, value).flatten(1))
    results = (
        [out, *torch.autograd.grad((out * upstream).sum(), projected)]
        for out in (apply_fused_attention(offsets, projected), torch.cat(outputs))
    )
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() <= 1e-6 * scale**2 * expected.norm()


def test_attention_propagates_nan_only_within_its_sequence():
    offsets = compute_offsets(np.array([40] + [3] * 40))
    projected = torch.ones(offsets[-1], 3, 1, 8)
    projected[:40] = np.nan
    out = apply_fused_attention(offsets, projected.requires_grad_())
    for result in (out, *torch.autograd.grad(out.sum(), projected)):
        assert result[:40].isnan().all() and result[40:].isfinite().all()
