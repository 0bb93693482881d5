"""Jobs of the limit study. Each imports only what it needs."""

from jetgauge.pipeline.jobs import open_job

with open_job(snakemake) as run:
    match snakemake.rule:
        case "fit_grid":
            from jetgauge.studies.limit.views import write_grid

            run(write_grid)
        case "sample_shard":
            from jetgauge.studies.limit.jobs.likelihoods import sample_shard

            run(sample_shard)
        case "store_synthetic":
            from jetgauge.studies.limit.jobs.synthetic import store_synthetic_sample

            run(store_synthetic_sample)
        case "score_likelihoods":
            from jetgauge.studies.limit.jobs.likelihoods import score_likelihoods

            run(score_likelihoods)
        case "estimate_optimum":
            from jetgauge.studies.limit.jobs.likelihoods import estimate_optimum

            run(estimate_optimum)
        case "run_two_sample_test":
            from jetgauge.studies.limit.jobs.two_sample_test import run_two_sample_test

            run(run_two_sample_test)
        case "check_reweighter":
            from jetgauge.studies.limit.jobs.reweighter_check import check_reweighter

            run(check_reweighter)
        case rule if rule.startswith("score_binned_"):
            from jetgauge.studies.limit.jobs.scoring import score_binned

            run(score_binned)
