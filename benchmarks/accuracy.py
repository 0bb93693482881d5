"""Compares the AUC of the default kernels and precision to that of plain PyTorch in float32.

On a GPU the default is captured steps in bfloat16. Both use the same seeds and test jets.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from unittest.mock import patch

import numpy as np
from timing import DEVICE, describe_machine

import jetgauge
from jetgauge.jets.bundled import BUNDLED
from jetgauge.jets.container import concatenate_jets
from jetgauge.jets.splits import assign_splits
from jetgauge.settings import Hardware, Splits

# The tagger, and the changes to its training.
CASES = {
    "single": ("bpn_lite", {"epochs": 10, "ensemble_size": 1}),
    "ensemble": ("bpn_lite", {"epochs": 5}),
    "three-classes": ("bpn_lite", {"epochs": 7, "ensemble_size": 1}),
    "part": ("part", {"epochs": 5, "ensemble_size": 1, "batch_size": 128}),
}
DRAW_COUNT = 8


def read_case_jets(case):
    jets = jetgauge.read_jets(BUNDLED["pythia"])
    if case != "three-classes":
        return jets
    herwig = jetgauge.read_jets(BUNDLED["herwig"])
    gluons = herwig[herwig.label == 0]
    class_index = np.concatenate([jets.label, np.full(len(gluons), 2)]).astype(np.int16)
    jets = concatenate_jets([jets, gluons]).add_jet_columns(class_index=class_index)
    return replace(jets, classes={"gluon": 0, "quark": 1, "herwig_gluon": 0})


def measure_auc(case, is_plain, seed):
    (tagger, changes), jets = CASES[case], read_case_jets(case)
    training = jetgauge.default_training(tagger, kept_draws=DRAW_COUNT, **changes)
    hardware = Hardware(DEVICE, *(("fp32", 1, "eager") if is_plain else ("auto", 1, "captured")))
    is_training_jet = assign_splits(jets.id, Splits()) == 0
    with ExitStack() as stack:
        for module in ("edgeconv", "part") if is_plain else ():
            stack.enter_context(patch(f"jetgauge.taggers.{module}.has_kernels", lambda _: False))
        options = {"tagger": tagger, "training": training, "seed": seed, "hardware": hardware}
        model = jetgauge.train(jets[is_training_jet], **options)
        scores = jetgauge.predict(
            model, jets[~is_training_jet], draws=DRAW_COUNT, hardware=hardware
        )
    return jetgauge.evaluate(scores["label"], scores["mu"])["auc"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["single"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=1)
    args = parser.parse_args()
    print(f"{describe_machine(DEVICE)}. The AUC's mean and standard deviation over seeds.\n")
    print("| case | default | plain fp32 | difference |\n|---|--:|--:|--:|", flush=True)
    with ProcessPoolExecutor(args.processes, multiprocessing.get_context("spawn")) as pool:
        runs = [*product((False, True), range(args.seeds))]
        futures = {case: [pool.submit(measure_auc, case, *x) for x in runs] for case in args.cases}
        for case, case_futures in futures.items():
            aucs = np.reshape([future.result() for future in case_futures], (2, -1))
            rows = (*aucs, aucs[0] - aucs[1])
            cells = (f"{row.mean():.4f} ± {row.std(ddof=1):.4f} |" for row in rows)
            print(f"| {case} |", *cells, flush=True)


if __name__ == "__main__":
    main()
