"""The performance of scans that a figure compares, whether or not the default run has them."""

from jetgauge.results.derived_scores import add_mixed_endpoints
from jetgauge.results.performance import build_performance_table, write_with_summary
from jetgauge.results.scores import read_scores


def write_tables(scores: list[str], table: str, summary: str, pairs: list[str]) -> None:
    """`pairs` names the sample pairs that have mixed trainings."""
    performance = build_performance_table(add_mixed_endpoints(read_scores(scores), pairs))
    write_with_summary(performance, table, summary)
