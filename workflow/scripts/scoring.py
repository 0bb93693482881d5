"""Jobs that score samples."""

from jetgauge.pipeline.jobs import open_job

with open_job(snakemake) as run:
    from jetgauge.studies import importance, scoring

    is_importance = snakemake.rule == "measure_importance"
    run(importance.write_importance if is_importance else scoring.score_samples)
