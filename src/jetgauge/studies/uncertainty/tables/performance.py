"""The performance of every model on every test sample, for each seed and averaged over seeds."""

from collections.abc import Sequence

from jetgauge.results.derived_scores import add_combined_sample, add_mixed_endpoints
from jetgauge.results.performance import build_performance_table, write_with_summary
from jetgauge.results.scores import read_scores


def write_tables(
    scores: list[str], table: str, summary: str, pairs: list[str], external: Sequence[str] = ()
) -> None:
    """`pairs` names the interpolated sample pairs, and `external` lists imported score files."""
    model_scores = add_combined_sample(add_mixed_endpoints(read_scores(scores), pairs))
    performance = build_performance_table(model_scores + read_scores(external))
    write_with_summary(performance, table, summary)
