"""Writes the report."""

from jetgauge.pipeline.jobs import open_job

with open_job(snakemake) as run:
    from jetgauge.report.page import write_report

    run(write_report)
