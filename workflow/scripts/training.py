"""The rule train_NAME runs `train_model` in studies/*/methods/NAME.py."""

from jetgauge.pipeline.jobs import import_study_module, open_job

with open_job(snakemake) as run:
    run(import_study_module("methods", snakemake.rule.removeprefix("train_")).train_model)
