"""The tables of the verdicts on the papers' claims."""

import math
from collections.abc import Iterator

from jetgauge.report.blocks import Table, build_table
from jetgauge.report.context import Context

HEADINGS = {
    "claim": "claim",
    "source": "where",
    "verdict": "verdict",
    "quantity": "deciding quantity",
    "paper_value": "paper",
    "value": "here",
    "claimed_low": "claimed above",
    "claimed_high": "claimed below",
    "jets_needed": "jets needed",
    "note": "note",
}


def iterate_tables(context: Context) -> Iterator[Table]:
    if "claims" not in context.tables:
        return
    rows = context.tables["claims"].replace([math.inf, -math.inf], math.nan)
    for paper, group in rows.groupby("paper", sort=False):
        counts = group["verdict"].value_counts().items()
        yield build_table(
            f"The {paper} paper: {', '.join(f'{count} {verdict}' for verdict, count in counts)}",
            "A claim is reproduced if the 95% interval of each of its quantities lies in the "
            "claimed range, and contradicted if one lies outside. Errors count jets and seeds.",
            group,
            HEADINGS,
        )
