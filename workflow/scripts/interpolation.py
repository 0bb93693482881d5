"""Jobs of the interpolation study other than its trainings and tables."""

from jetgauge.pipeline.jobs import open_job

with open_job(snakemake) as run:
    match snakemake.rule:
        case "learn_weights":
            from jetgauge.studies.interpolation.reweighters import learn_weights

            run(learn_weights)
        case "run_closure_test":
            from jetgauge.studies.interpolation.reweighters import run_closure_test

            run(run_closure_test)
        case "apply_joint_model":
            from jetgauge.studies.interpolation.fit_inputs import apply_joint_model

            run(apply_joint_model)
        case "score_regions":
            from jetgauge.studies.interpolation.fit_inputs import score_regions

            run(score_regions)
        case "store_mixtures":
            from jetgauge.studies.interpolation.mixtures import store_mixtures

            run(store_mixtures)
        case "sample_mixtures":
            from jetgauge.studies.interpolation.mixtures import sample_mixtures

            run(sample_mixtures)
