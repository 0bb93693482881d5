"""Draws a figure."""

from jetgauge.pipeline.jobs import open_job

with open_job(snakemake) as run:
    from jetgauge.report.figure_files import write_variants

    run(write_variants)
