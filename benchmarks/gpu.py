"""Time a GPU, beside weaver-core. It needs neither Snakemake nor an installed jetgauge:

    PYTHONPATH=src python benchmarks/gpu.py

jetgauge is timed through `train` and `predict`, with captured steps. weaver gets tensors
that are already on the GPU, and runs eagerly, compiled, and compiled into CUDA graphs. Every
contender has a process of its own. All compile at once, and then they are timed one at a time.
"""

import argparse
import multiprocessing
import statistics
import time
import traceback
import warnings
from functools import partial

import numpy as np
import torch
from peer import PEER_MODES, create_peer_workload
from timing import JET_TYPES, choose_jets, describe_machine, measure_rate

import jetgauge
from jetgauge.settings import Hardware
from jetgauge.training.epochs import record_epochs
from jetgauge.training.hardware import configure_cpu, find_gpu_problem, has_native_bf16

DRAW_COUNT = 80
# The tagger, the task, and the jets in an epoch or a prediction.
ROWS = {
    "lite-training": ("bpn_lite", "training", 204_800),
    "lite-inference": ("bpn_lite", "inference", 40_960),
    "part-training": ("part", "training", 30_720),
    "part-inference": ("part", "inference", 102_400),
    "full-training": ("bpn", "training", 38_400),
}
DEFAULT_ROWS = [*ROWS][:4]


def create_workload(tagger, task, jets, hardware):
    """A function that returns jetgauge's rate: jets/s, or jet-draws/s in Bayesian inference."""

    def train(training_jets, **changes):
        training = jetgauge.default_training(tagger, ensemble_size=1, **changes)
        return jetgauge.train(training_jets, tagger=tagger, training=training, hardware=hardware)

    def measure_training():
        """The first epoch also captures the graph, which a training does once."""
        with record_epochs() as rates:
            train(jets, epochs=4, kept_draws=1)
        return statistics.median(rates[1:])

    if task == "training":
        return measure_training
    model = train(jets[:512], epochs=1, kept_draws=DRAW_COUNT)
    predict = partial(jetgauge.predict, model, jets, draws=DRAW_COUNT, hardware=hardware)
    return partial(measure_rate, lambda: len(model.statistics) * len(predict()))


def create_contender(row, jet_type, precision, mode):
    """`mode` is one of PEER_MODES, or None for jetgauge."""
    if row == "sampling":
        import surrogate

        from jetgauge.jets.cells import fit_grid

        jets = choose_jets(jet_type)
        sample = surrogate.create_runner(jets, fit_grid(jets), "sampling", "fp32", "factorised", 1)
        return partial(measure_rate, sample)
    tagger, task, jet_count = ROWS[row]
    jets = choose_jets(jet_type, jet_count)
    if mode is None:
        return create_workload(tagger, task, jets, Hardware("cuda", precision, 1, "captured"))
    batch_size = jetgauge.default_training(tagger).batch_size if task == "training" else 2048
    peer_jets = jets[: (40 if task == "training" else 8) * batch_size]
    run = create_peer_workload(peer_jets, tagger, task, precision, mode, batch_size, "cuda")
    return partial(measure_rate, run)


def serve_contender(connection, *case):
    """Send a rate after the warm-up, and one for each request. A failure sends NaN."""
    warnings.simplefilter("ignore")
    configure_cpu(1)
    torch.backends.cudnn.allow_tf32 = False  # float32 means the same for both.
    try:
        measure = create_contender(*case)
        connection.send(measure())
        while connection.recv():
            connection.send(measure())
    except Exception:
        print(f"{case} failed: {traceback.format_exc()}", flush=True)
        connection.send(np.nan)


def measure_cases(cases, round_count, timeout):
    """The median rate of each case. It is NaN after a failure, or a warm-up past `timeout`."""
    context, workers = multiprocessing.get_context("spawn"), {}
    for case in cases:
        connection, child_connection = context.Pipe()
        process = context.Process(target=serve_contender, args=(child_connection, *case))
        process.start()
        child_connection.close()
        workers[case] = process, connection
    deadline, rates = time.monotonic() + timeout, {}
    try:
        for case, (process, connection) in workers.items():
            if connection.poll(max(0, deadline - time.monotonic())) and connection.recv() > 0:
                rates[case] = []
            else:
                process.terminate()
        for case in [*rates] * round_count:
            if np.isfinite(rates[case]).all():
                workers[case][1].send(True)
                rates[case].append(workers[case][1].recv())
    finally:
        for process, _ in workers.values():
            process.terminate()
    return {case: np.median(rates.get(case, np.nan)) for case in cases}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    rows, default_rows = [*ROWS, "sampling"], [*DEFAULT_ROWS, "sampling"]
    parser.add_argument("--rows", nargs="+", choices=rows, default=default_rows)
    parser.add_argument("--jets", nargs="+", choices=JET_TYPES, default=["ordinary"])
    parser.add_argument("--precision", nargs="+", choices=["bf16", "fp32"], default=[])
    parser.add_argument("--peer-modes", nargs="*", choices=PEER_MODES, default=PEER_MODES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=1800, help="for compiling, in seconds")
    parser.add_argument("--parallel", action="store_true", help="start all rows at once (60 GB)")
    args = parser.parse_args()
    if problem := find_gpu_problem():
        print(f"GPU rows: not measured, since {problem}")
        return
    precisions = args.precision or ["bf16" if has_native_bf16("cuda") else "fp32"]
    settings = [(jet_type, precision) for jet_type in args.jets for precision in precisions]
    table = [(row, *setting) for row in args.rows if row in ROWS for setting in settings]
    table += [("sampling", "ordinary", "fp32")] * ("sampling" in args.rows)
    modes = [None, *args.peer_modes]
    print(f"{describe_machine('cuda')}. Jets/s, or jet-draws/s in Bayesian inference.\n")
    print("| row | jets | precision | jetgauge |", *(f"{x} |" for x in modes[1:]), "ratio |")
    print("|---|---|---|" + "--:|" * (len(modes) + 1))
    for group in [table] if args.parallel else [[line] for line in table]:
        cases = [(*line, x) for line in group for x in modes if x is None or line[0] in ROWS]
        rates = measure_cases(cases, args.rounds, args.timeout)
        for line in group:
            rate, *peer_rates = (rates.get((*line, mode), np.nan) for mode in modes)
            ratio = rate / max(filter(np.isfinite, peer_rates), default=np.nan)
            cells = [*line, *(f"{x:,.0f}" for x in (rate, *peer_rates)), f"{ratio:.1f}"]
            print("|", " | ".join(cells).replace("nan", "-"), "|", flush=True)


if __name__ == "__main__":
    main()
