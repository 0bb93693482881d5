"""Performance as a function of the number of training jets."""

from dataclasses import replace

from jetgauge.results.performance import build_performance_table, write_with_summary
from jetgauge.results.scores import read_scores


def write_tables(
    scores: list[str], table: str, summary: str, full_size_settings: dict[str, dict[str, int]]
) -> None:
    """`full_size_settings` maps each tagger to its unreduced `training_size` and `epochs`."""
    scan = [
        replace(s, scan_values=s.scan_values or full_size_settings[s.tagger])
        for s in read_scores(scores)
    ]
    write_with_summary(build_performance_table(scan), table, summary)
