"""The solvable shower's speed on one core, with both likelihoods, and its optimal AUC."""

import argparse
import time

import numpy as np

from jetgauge.evaluation.roc import compute_roc
from jetgauge.generators import shower

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jets", type=int, default=400_000)
    jet_count = parser.parse_args().jets
    shower.generate_jets(2, seed=0)  # compiles or loads the kernels
    start = time.process_time()
    jets = shower.generate_jets(jet_count, seed=0)
    print(f"{jet_count / (time.process_time() - start):,.0f} jets per CPU second")
    gluon, quark = np.bincount(jets.label, jets.counts) / np.bincount(jets.label)
    print(f"mean multiplicity: {quark:.1f} (quark), {gluon:.1f} (gluon)")
    scores = {"optimum": jets.jet_columns[shower.RATIO_COLUMN], "multiplicity": -jets.counts}
    for name, values in scores.items():
        print(f"AUC of the {name}: {compute_roc(jets.label, values, jets.weight).auc:.4f}")
