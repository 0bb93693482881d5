"""Permutation importance: the AUC that a trained tagger loses without each of its inputs."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from jetgauge.evaluation.ensembles import compute_replicas
from jetgauge.evaluation.roc import compute_mean_auc_difference, compute_roc
from jetgauge.io.errors import add_error_context
from jetgauge.io.tables import write_csv
from jetgauge.jets.container import Jets
from jetgauge.jets.permutations import list_quantities, permute_quantity
from jetgauge.jets.splits import open_split
from jetgauge.settings import Hardware, Splits
from jetgauge.training.model import load_model
from jetgauge.training.prediction import compute_member_scores

MAX_JETS, PERMUTATIONS = 20_000, 3
DRAWS = 2  # of each Bayesian network; the same draws score the original and the shuffled jets


def write_importance(
    model: str,
    store: str,
    table: str,
    keys: dict[str, str],
    network: str,
    splits: Splits,
    hardware: Hardware,
) -> None:
    """`keys` are the table's first columns."""
    trained = load_model(model, network)
    jets = open_split(store, splits, "test").sample(MAX_JETS)
    draws, inputs = min(DRAWS, trained.kept_draws), trained.network.inputs

    def compute_scores(jets: Jets) -> np.ndarray:
        scores = compute_member_scores(trained, jets, draws, hardware=hardware)["mu"]
        if trained.spread_scale is None:
            return scores
        return np.vstack([scores.mean(axis=0), compute_replicas(scores, trained.spread_scale)])

    with add_error_context(f"{model} on {store}"):
        names = list_quantities(inputs.particle_ids, inputs.extra_features)
        rows = measure_importance(compute_scores, jets, names)
    write_csv(pd.DataFrame(keys, rows.index).join(rows), table)


def measure_importance(
    compute_scores: Callable[[Jets], np.ndarray], jets: Jets, names: Sequence[str], seed: int = 0
) -> pd.DataFrame:
    """A row for each of `names`, by descending `auc_loss`.

    `compute_scores` returns (1 + replicas, J): the score, and its replicas for the error from
    training. `auc_loss_err` is paired over the jets, and includes the noise of the permutations.
    """
    rng, rows = np.random.default_rng(seed), []
    original = [compute_roc(jets.label, mu, jets.weight) for mu in compute_scores(jets)]
    for name in names:
        permuted = np.array(
            [compute_scores(permute_quantity(jets, name, rng)) for _ in range(PERMUTATIONS)]
        )
        (loss, error), *replicas = (
            compute_mean_auc_difference(
                [roc], [compute_roc(jets.label, x, jets.weight) for x in mu]
            )
            for roc, mu in zip(original, permuted.swapaxes(0, 1), strict=True)
        )
        training_error = np.std([x for x, _ in replicas], ddof=1) if replicas else np.nan
        rows.append((name, original[0].auc, loss, error, training_error, len(jets)))
    columns = ["feature", "auc", "auc_loss", "auc_loss_err", "auc_loss_training_err", "jets"]
    table = pd.DataFrame(rows, columns=columns)
    return table.sort_values("auc_loss", ascending=False, kind="stable", ignore_index=True)
