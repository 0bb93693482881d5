"""What the benchmarks share: their jets, their timing method, and the machine's peak rate."""

import statistics
import time

import numpy as np
import torch

import jetgauge
from jetgauge.jets.bundled import BUNDLED

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
JET_TYPES = {"ordinary": (1, np.inf), "light": (1, 25), "heavy": (90, np.inf)}  # particle counts


def choose_jets(jet_type, size=5120):
    jets = jetgauge.read_jets(BUNDLED["pythia"])
    low, high = JET_TYPES[jet_type]
    indices = np.flatnonzero((jets.counts >= low) & (jets.counts <= high))
    return jets[np.random.default_rng(0).choice(indices, size)]


def measure_rate(run):
    """The amount of work that `run` returns, per second."""
    start = time.perf_counter()
    return run() / (time.perf_counter() - start)


def measure_rates(contenders, round_count, warm_up_count=2):
    """Median rates of functions that do some work and return its amount. They run in turn."""
    for run in [*contenders.values()] * warm_up_count:  # compile and fill caches
        run()
    rates = {name: [] for name in contenders}
    for _ in range(round_count):
        for name, run in contenders.items():
            rates[name].append(measure_rate(run))
    return {name: statistics.median(values) for name, values in rates.items()}


def measure_matmul_rate(precision):
    """FLOP/s of a large matrix product on the CPU, by the fastest of PyTorch's libraries."""
    size, dtype = 2048, {"bf16": torch.bfloat16}.get(precision)
    matrices = [torch.randn(size, size, dtype=dtype)]
    if torch.backends.mkldnn.is_available():
        matrices.append(matrices[0].to_mkldnn())

    def multiply(matrix):
        torch.nn.functional.linear(matrix, matrix)
        return 2 * size**3

    return max(
        measure_rates({i: lambda m=m: multiply(m) for i, m in enumerate(matrices)}, 3, 1).values()
    )


def describe_machine(device):
    cpu = torch.cpu.get_capabilities()["cpu_name"]
    return f"{torch.cuda.get_device_name() if device == 'cuda' else cpu}, torch {torch.__version__}"
