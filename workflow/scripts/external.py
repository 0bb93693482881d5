"""Jobs that score samples with a tagger that is not trained here."""

from jetgauge.pipeline.jobs import open_job

with open_job(snakemake) as run:
    from jetgauge.studies.uncertainty import external_scores

    match snakemake.rule:
        case "import_scores":
            run(external_scores.import_scores)
        case "score_with_onnx":
            run(external_scores.score_with_onnx)
        case "score_with_state_dict":
            from jetgauge.studies.uncertainty.published_scores import score_with_state_dict

            run(score_with_state_dict)
        case _:
            run(external_scores.copy_score_columns)
