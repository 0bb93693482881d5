"""The Triton kernels compile for a GPU, which the interpreter does not show. No GPU is needed."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from jetgauge.taggers import build_tagger, default_training, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.training.objectives import Classification

# Compute capability 8.6 has the least shared memory of the supported GPUs.
CAPABILITY, SHARED_MEMORY_BYTES = 86, 99 * 1024


@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests compile for this GPU")
@pytest.mark.parametrize("tagger", ["bpn_lite", "part"])
@pytest.mark.slow
def test_training_step_compiles_and_fits_shared_memory(real_jets, monkeypatch, tagger):
    triton = pytest.importorskip("triton")
    pytest.importorskip("weaver")
    from jetgauge.training.fused import FusedSteps

    driver = SimpleNamespace(
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", CAPABILITY, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
    )
    kernels, run = [], triton.JITFunction.run

    def compile_without_launching(function, *arguments, warmup, **options):
        kernels.append(run(function, *arguments, warmup=True, **options))

    monkeypatch.setattr("triton.runtime.jit.driver", SimpleNamespace(active=driver))
    monkeypatch.setattr(triton.JITFunction, "run", compile_without_launching)
    training = default_training(tagger)
    inputs = Inputs(training.max_particles, particle_ids=True)
    network = build_tagger(tagger, inputs, resolve_architecture(tagger))
    network.compute_dtype = torch.bfloat16
    monkeypatch.setattr(type(network), "uses_triton", True)
    stepper = FusedSteps(network, Classification(real_jets[:16]), training)
    stepper.schedule_epoch([np.arange(4)], [0.0])
    stepper.run_step(0)
    assert len(kernels) > 25
    assert max(kernel.metadata.shared for kernel in kernels) <= SHARED_MEMORY_BYTES
