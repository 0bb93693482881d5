"""The rule tabulate_NAME runs `write_tables` in studies/*/tables/NAME.py."""

from jetgauge.pipeline.jobs import import_study_module, open_job

with open_job(snakemake) as run:
    match snakemake.rule:
        case "claims":  # which span two studies
            from jetgauge.report.claims import write_claims_table

            run(write_claims_table)
        case rule:
            run(import_study_module("tables", rule.removeprefix("tabulate_")).write_tables)
