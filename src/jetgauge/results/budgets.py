"""The trade-off between performance and uncertainty, from the rows of uncertainty.csv."""

import numpy as np
import pandas as pd


def find_pareto_front(benefit: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Return the (T,) mask of points that no other matches in both values and exceeds in one."""
    gain, saving = benefit - benefit[:, None], cost[:, None] - cost
    return ~((gain >= 0) & (saving >= 0) & (gain + saving > 0)).any(axis=1)


def rank_taggers(budget: pd.DataFrame, target: float) -> pd.DataFrame:
    """By tagger: the rejection over all pT at the signal efficiency `target`, and `pareto_rank`.

    Rank 1 is the Pareto front of rejection and systematic uncertainty, rank 2 the front of the
    remaining taggers, and so on. A tagger with a bound or an incomplete budget has no rank.
    """
    rows = budget[budget["pt_low"].isna() & (budget["target_signal_efficiency"] == target)]
    rows = rows[rows["quantity"] == "rejection"].set_index("tagger")
    source = rows["uncertainty_source"]
    systematic = rows[source == "systematic"]
    squares = rows.loc[source.isin(["statistics", "training"]), "relative_uncertainty"] ** 2
    rejection = systematic["nominal_value"].mask(systematic["is_lower_bound"])
    table = pd.DataFrame({"budget_efficiency": target, "rejection": rejection})
    table["rejection_err"] = rejection * np.sqrt(squares.groupby("tagger").sum())
    table["rejection_systematic"] = systematic["relative_uncertainty"]
    table["rejection_systematic_err"] = systematic["relative_uncertainty_err"]
    ranks: dict[str, int] = {}
    remaining = table[["rejection", "rejection_systematic"]].dropna()
    while len(remaining):
        on_front = find_pareto_front(*remaining.to_numpy().T)
        ranks |= dict.fromkeys(remaining.index[on_front], max(ranks.values(), default=0) + 1)
        remaining = remaining[~on_front]
    return table.assign(pareto_rank=pd.Series(ranks, dtype="Int64"))
