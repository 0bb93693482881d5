"""jetgauge: how much does a jet tagger depend on the simulation that trained it?"""

import os
from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# OpenMP reads this when PyTorch is imported. Threads that spin while they wait for a thread on a
# busy core make a training several times slower than one thread would.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# Public name -> module. Imports are lazy, so that plotting and `--help` never import torch.
_MODULE_BY_NAME = {
    "JetgaugeError": "io.errors",
    "bundled": "jets.bundled",
    "ExtraFeatures": "settings",
    "Hardware": "settings",
    "Prediction": "settings",
    "Training": "settings",
    "Jets": "jets.container",
    "from_padded": "jets.formats.energyflow",
    "convert": "jets.readers",
    "read_jets": "jets.readers",
    "observables": "jets.observables",
    "match_spectra": "jets.spectra",
    "evaluate": "evaluation.summary",
    "Tagger": "taggers.base",
    "Inputs": "taggers.base",
    "ParticleTagger": "taggers.particles",
    "Particles": "taggers.particles",
    "Conditioning": "taggers.particles",
    "default_training": "taggers",
    "Model": "training.model",
    "load_model": "training.model",
    "train": "training.ensembles",
    "train_joint": "training.joint",
    "reweight": "training.joint",
    "fit_data": "training.joint",
    "predict": "training.prediction",
    "load_study": "results.study",
    "export_onnx": "export.writing",
}
__all__ = list(_MODULE_BY_NAME)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'jetgauge' has no attribute {name!r}")
    return getattr(import_module(f"jetgauge.{_MODULE_BY_NAME[name]}"), name)
