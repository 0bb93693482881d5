# Taggers that are not trained here. Their score files have the paths of one seed's.
external = plan.external
EXTERNAL_SCORES = "scores/{tagger}/{design}/seed0/{sample}.{split}"
EXTERNAL_WILDCARDS = {
    key: {
        "tagger": match_any(external.select_taggers(key)),
        "design": match_any(map(external.get_reference_sample, external.select_taggers(key))),
        "split": "validation|test|all",
    }
    for key in ("scores", "score_column", "onnx_file", "state_dict_file")
}
estimate_network_scoring = lambda w, _: costs.estimate_external_scoring(w.sample, w.split)


rule import_scores:
    input:
        store=lambda w: external.get_store(w.tagger, w.sample),
        fingerprint=declare_fingerprint(
            EXTERNAL_SCORES,
            stages.EXTERNAL,
            file=lambda w: external.find_score_file(w.tagger, w.sample),
            task=lambda w: external.build_task(w.tagger, w.sample, w.split),
        ),
    output:
        scores=paths.get_scores("{tagger}", "{design}", 0, "{sample}", "{split}"),
    log:
        paths.get_log(EXTERNAL_SCORES),
    wildcard_constraints:
        **EXTERNAL_WILDCARDS["scores"],
    localrule: True
    conda:
        ENVIRONMENT
    script:
        "../scripts/external.py"


rule score_with_onnx:
    input:
        store=lambda w: external.get_store(w.tagger, w.sample),
        fingerprint=declare_fingerprint(
            EXTERNAL_SCORES,
            stages.EXTERNAL,
            onnx_file=lambda w: Path(external.sources[w.tagger].onnx_file),
            preprocess_file=lambda w: Path(external.sources[w.tagger].preprocess_file),
            outputs=lambda w: asdict(external.sources[w.tagger].outputs),
            task=lambda w: external.build_task(w.tagger, w.sample, w.split),
        ),
    output:
        scores=rules.import_scores.output.scores,
    log:
        paths.get_log(EXTERNAL_SCORES),
    wildcard_constraints:
        **EXTERNAL_WILDCARDS["onnx_file"],
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_cpu(estimate_network_scoring),
    script:
        "../scripts/external.py"


use rule score_with_onnx as score_with_state_dict with:
    input:
        store=lambda w: external.get_store(w.tagger, w.sample),
        fingerprint=declare_fingerprint(
            EXTERNAL_SCORES,
            stages.PUBLISHED,
            state_dict_file=lambda w: Path(external.sources[w.tagger].state_dict_file),
            network=lambda w: external.sources[w.tagger].identify_network(),
            outputs=lambda w: asdict(external.sources[w.tagger].outputs),
            hardware=plan.get_hardware(),
            task=lambda w: external.build_task(w.tagger, w.sample, w.split),
        ),
    wildcard_constraints:
        **EXTERNAL_WILDCARDS["state_dict_file"],
    resources:
        **policy.request_gpu(estimate_network_scoring),


# Any file of a score column that the jobs below do not write.
use rule import_scores as copy_score_column with:
    input:
        stores=lambda w: [external.get_store(w.tagger, w.sample)],
        fingerprint=declare_fingerprint(
            EXTERNAL_SCORES,
            stages.EXTERNAL,
            column=lambda w: external.sources[w.tagger].score_column,
            tasks=lambda w: [external.build_task(w.tagger, w.sample, w.split)],
        ),
    output:
        scores=[rules.import_scores.output.scores],
    wildcard_constraints:
        **EXTERNAL_WILDCARDS["score_column"],


# Starting a job takes longer than copying a column, so one job writes all files of a tagger.
for index, name in enumerate(external.select_taggers("score_column")):
    pairs = external.list_column_tasks(name)

    rule:
        name:
            f"copy_score_columns_{index}"
        input:
            stores=[paths.get_store(sample) for sample, _ in pairs],
            fingerprint=declare_fingerprint(
                f"scores/{name}/columns",
                stages.EXTERNAL,
                column=external.sources[name].score_column,
                tasks=[external.build_task(name, *pair) for pair in pairs],
            ),
        output:
            scores=[external.get_scores(name, *pair) for pair in pairs],
        log:
            paths.get_log(f"scores/{name}/columns"),
        conda:
            ENVIRONMENT
        resources:
            **request_streaming(memory_fraction=0.3),
        script:
            "../scripts/external.py"
