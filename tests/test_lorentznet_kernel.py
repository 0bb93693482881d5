"""LorentzNet's CPU kernel against its PyTorch layers in float64."""

from copy import deepcopy

import pytest
import torch
from test_contract import build_untrained_network

from jetgauge.jets.container import concatenate_jets
from jetgauge.training.draws import share_statistics


@pytest.mark.parametrize(("is_training", "beams"), [(True, True), (True, False), (False, True)])
def test_kernel_matches_outputs_gradients_and_statistics(real_jets, is_training, beams):
    """There are more jets than chunks. Without beams, a jet of one particle has no pairs."""
    jets = concatenate_jets([real_jets[:16].apply_pt_cut(60), real_jets[16:19].apply_pt_cut(3)])
    assert jets.counts.min() == 1 and jets.counts.max() > 12
    options = {"authors_code": True, "width": 72, "step": 1e-3, "beams": beams}
    reference = build_untrained_network("lorentznet", jets, **options).requires_grad_()
    results = []
    for network in (deepcopy(reference).float(), reference):
        assert network.fits_numba
        logits = network.train(is_training)(network.prepare(jets))
        (logits * torch.arange(len(jets)).cos()).sum().backward()
        gradients = [parameter.grad for parameter in network.parameters()]
        results.append([logits.detach(), share_statistics(network), *gradients])
    # A bias before a batch normalisation has no gradient but rounding errors.
    floor = 1e-6 * max(x.abs().max() for x in results[1][2:])
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).abs().max() < 1e-3 * expected.abs().max() + floor
