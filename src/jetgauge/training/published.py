"""Scoring with the ParticleNet and ParT state dicts that were published with JetClass."""

import numpy as np
import torch
from tqdm import tqdm

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike
from jetgauge.jets.container import Jets
from jetgauge.settings import Hardware
from jetgauge.taggers import build_tagger, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.external.outputs import OutputSelection
from jetgauge.taggers.external.published import MAX_PARTICLES, OUTPUT_NAMES, identify_state_dict
from jetgauge.training.fine_tuning import load_pretrained_weights
from jetgauge.training.hardware import move_to_device

BATCH_JETS = {"cpu": 32, "cuda": 256}


class PublishedTagger:
    def __init__(self, path: PathLike, outputs: OutputSelection, hardware: Hardware) -> None:
        with add_error_context(path):
            if not (published := identify_state_dict(path)):
                raise JetgaugeError("not a state dict of the published ParticleNet or ParT")
            outputs.find_indices(OUTPUT_NAMES)
        tagger, variables = published.tagger, published.variables
        architecture = resolve_architecture(tagger, "paper", {"variables": variables})
        inputs = Inputs(MAX_PARTICLES, variables != "kin", output_count=len(OUTPUT_NAMES))
        self.network, self.outputs = build_tagger(tagger, inputs, architecture).eval(), outputs
        fresh = load_pretrained_weights(path, self.network, tagger, architecture)["fresh"]
        if any(key.endswith(".bias") for key in fresh):
            raise JetgaugeError(
                f"{path} does not have JetClass's {len(OUTPUT_NAMES)} outputs, so its inputs are "
                "unknown too; export it to ONNX with weaver"
            )
        vars(self.network).update(bf16_devices=(), merges_ties=False)  # as in weaver's own run
        self.batch_size = BATCH_JETS[move_to_device(self.network, hardware)["device"]]

    @torch.inference_mode()
    def compute_scores(self, jets: Jets) -> dict[str, np.ndarray]:
        """The (J,) `mu`."""
        logits = []
        for start in tqdm(range(0, len(jets), self.batch_size), disable=None, delay=2, leave=False):
            logits.append(self.network(self.network.prepare(jets[start : start + self.batch_size])))
        probabilities = torch.cat(logits).double().softmax(dim=1).cpu().numpy()
        return {"mu": self.outputs.compute_mu(probabilities, OUTPUT_NAMES)}
