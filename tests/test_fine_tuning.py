"""Fine-tuning from foreign checkpoints or with new inputs, custom taggers, and optimisers."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from omnilearned.network import PET2
from test_contract import EXAMPLE_TAGGER, predict_scores, train_tagger

import jetgauge
from jetgauge import JetgaugeError, Training
from jetgauge.jets.features import compute_particle_features
from jetgauge.taggers import build_tagger, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.training.fine_tuning import load_pretrained_weights
from jetgauge.training.optimisers import build_optimiser

CUSTOM_MODULE = """
from pathlib import Path
from jetgauge.taggers.pfn import ParticleFlow

Path(__file__).with_name("imported").touch()

class Custom(ParticleFlow):
    def __init__(self, inputs):
        super().__init__(inputs, [8, 8], [8])

class WrongShape(Custom):
    def forward(self, batch, r=None):
        return super().forward(batch, r)[:, None]

class NotATagger: ...
"""


def load_checkpoint(name, path, inputs, preset="small"):
    architecture = resolve_architecture(name, preset)
    network = build_tagger(name, inputs, architecture)
    return network.eval(), load_pretrained_weights(path, network, name, architecture)["fresh"]


@torch.no_grad()
def test_omnilearned_checkpoint_reproduces_package_output(real_jets, tmp_path):
    """Random weights, in the layout of the package's small pretrained model."""
    sizes = {"num_transformers": 8, "num_heads": 8, "K": 10, "num_coord": 2, "num_classes": 210}
    reference = PET2(4, pid=True, add_info=True, mode="pretrain", **sizes).eval()
    parts = {"body": reference.body, "classifier_head": reference.classifier}
    torch.save({name: part.state_dict() for name, part in parts.items()}, tmp_path / "pet.pt")
    network, fresh_keys = load_checkpoint(
        "omnilearn", tmp_path / "pet.pt", Inputs(100, True), "paper"
    )
    output_keys = {f"net.classifier.out.{name}" for name in ("weight", "bias")}
    assert set(fresh_keys) == {"centre", "scale", "embed_types.weight", *output_keys}
    reference.classifier.out = network.net.classifier.out
    for jet in (real_jets[:1], real_jets[1:2]):
        features = torch.tensor(
            compute_particle_features(jet, 100, False)[0][None, :, [0, 1, 3, 5]]
        )
        expected = reference.classifier(reference.body(features.float(), time=torch.zeros(1)))[:, 0]
        torch.testing.assert_close(network(network.prepare(jet)), expected, atol=1e-5, rtol=0)
    with pytest.raises(JetgaugeError, match=r"pet\.pt: its net\.body\.token does not fit"):
        load_checkpoint("omnilearn", tmp_path / "pet.pt", Inputs(100, True))


@torch.no_grad()
@pytest.mark.parametrize("name", ["bpn_lite", "pfn"])
def test_added_inputs_preserve_pretrained_output(name, real_jets, tmp_path):
    jets_without_ids = replace(real_jets[:64], kind=np.full(real_jets.offsets[64], -1, np.int8))
    with torch.enable_grad():
        model = train_tagger(name, jets_without_ids)
    model.save(tmp_path / "model.pt")
    particle_ids = name == "bpn_lite"  # Only bpn_lite gains weights for ids, which start at zero.
    network, _ = load_checkpoint(
        name, tmp_path / "model.pt", Inputs(24, particle_ids, conditions=2)
    )
    actual = network(network.prepare(real_jets[:64]), torch.full((64, 2), 0.4))
    expected = model.network(model.network.prepare(jets_without_ids))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_state_dict_is_accepted_and_invalid_checkpoints_are_rejected(real_jets, tmp_path):
    model, inputs = train_tagger("pfn", real_jets[:64]), Inputs(24, True)
    model.save(tmp_path / "model.pt")
    torch.save(model.network.state_dict(), tmp_path / "state.pt")
    torch.save({"epoch": 3}, tmp_path / "other.pt")
    torch.save({}, tmp_path / "empty.pt")
    torch.save([1.0], tmp_path / "list.pt")
    torch.save(model.network, tmp_path / "pickled.pt")
    network, fresh_keys = load_checkpoint("pfn", tmp_path / "state.pt", inputs)
    assert not fresh_keys and torch.equal(network.out.weight, model.network.out.weight)
    for name, file, preset, message in (
        ("pfn", "model.pt", "paper", r"model\.pt: has jet_layers \[64, 64\], not"),
        ("pfn", "state.pt", "paper", r"state\.pt: neither a jetgauge model nor"),
        ("part", "model.pt", "small", r"model\.pt: holds a model of 'pfn', not of part"),
        ("pfn", "other.pt", "small", r"other\.pt: neither .* unexpected key 'epoch'"),
        ("pfn", "empty.pt", "small", r"empty\.pt: neither .* missing key 'centre'"),
        ("pfn", "list.pt", "small", r"list\.pt: neither .* expected a dict, got list"),
        ("pfn", "pickled.pt", "small", r"pickled\.pt: not a whole"),
        ("pfn", "absent.pt", "small", r"absent\.pt: No such file"),
    ):
        with pytest.raises(JetgaugeError, match=message):
            load_checkpoint(name, tmp_path / file, inputs, preset)


def test_model_file_never_triggers_import_of_its_custom_class(real_jets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "custom_net.py").write_text(CUSTOM_MODULE)
    model = train_tagger("custom_net:Custom", real_jets[:64])
    model.save("model.pt")
    del sys.modules["custom_net"]
    (tmp_path / "imported").unlink()
    for tagger, message in ((None, "--tagger"), ("pfn", "not of pfn"), (EXAMPLE_TAGGER, "not of")):
        with pytest.raises(JetgaugeError, match=message):
            jetgauge.load_model("model.pt", tagger)
    with pytest.raises(JetgaugeError, match="not of pfn"):
        train_tagger("pfn", real_jets[:64], fine_tune="model.pt")
    assert not (tmp_path / "imported").exists()
    loaded = jetgauge.load_model("model.pt", "custom_net.py:Custom")
    np.testing.assert_array_equal(
        predict_scores(loaded, real_jets[:9]), predict_scores(model, real_jets[:9])
    )
    for name, message in (
        ("custom_net:NotATagger", "no subclass"),
        ("custom_net:WrongShape", r"as \(J,\), not \(3, 1\)"),
        ("missing_net:Custom", "found no module missing_net"),
    ):
        with pytest.raises(JetgaugeError, match=message):
            train_tagger(name, real_jets[:64])


@pytest.mark.parametrize("name", ["adamw", "adam", "ranger", "lion"])
def test_optimiser_converges_and_resumes_from_weights_only_state(name, tmp_path):
    def minimise_quadratic(point, step_count, state_path=None):
        optimiser = build_optimiser([point], Training(optimiser=name))
        if state_path:
            optimiser.load_state_dict(torch.load(state_path, weights_only=True))
        for _ in range(step_count):
            optimiser.param_groups[0]["lr"] = 0.02
            optimiser.zero_grad()
            (point - torch.tensor([1.0, -2.0])).square().sum().backward()
            optimiser.step()
        torch.save(optimiser.state_dict(), tmp_path / "state.pt")
        return point

    interrupted = minimise_quadratic(torch.zeros(2, requires_grad=True), 20)
    resumed = minimise_quadratic(interrupted, 1480, tmp_path / "state.pt")
    assert torch.equal(resumed, minimise_quadratic(torch.zeros(2, requires_grad=True), 1500))
    np.testing.assert_allclose(resumed.detach(), [1, -2], atol=0.15)
