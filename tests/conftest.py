import numpy as np
import pytest

import jetgauge
from jetgauge.jets.bundled import BUNDLED
from jetgauge.training.hardware import configure_cpu

configure_cpu(1)  # Test processes run in parallel, so each uses one thread.


@pytest.fixture(scope="session")
def pythia():
    """The padded particles and the labels of 600 real jets."""
    with np.load(BUNDLED["pythia"]) as archive:
        return archive["X"][:600], archive["y"][:600]


@pytest.fixture(scope="session")
def real_jets(pythia):
    return jetgauge.from_padded(*pythia)


@pytest.fixture(scope="session")
def trained(real_jets):
    training = jetgauge.Training(epochs=3, batch_size=32, kept_draws=8, ensemble_size=1)
    return jetgauge.train(
        real_jets, training=training, hardware=jetgauge.Hardware(precision="fp32")
    )
