"""The job that checks a user's checkpoint for a leak."""

from jetgauge.pipeline.jobs import open_job

with open_job(snakemake) as run:
    from jetgauge.studies.checkpoints import check_checkpoint

    run(check_checkpoint)
