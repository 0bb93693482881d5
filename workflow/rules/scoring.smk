# Importing torch takes longer than scoring a small sample, so a job writes several score files.
SCORES = "scores/{tagger}/{design}/seed{seed}"
SCORING_SETTINGS = {
    "network": get_network,
    "prediction": asdict(settings.prediction),
    "hardware": plan.get_hardware(),
}
# The (design, sample) of the validation scores that fix the thresholds, and that select r.
THRESHOLD_PAIRS = list(plan.get_threshold_samples().items())
SELECTION_PAIRS = [
    (design.directory, CALIBRATION)
    for design in interpolation.scans
    if CALIBRATION and (design.directory, CALIBRATION) not in THRESHOLD_PAIRS
]
# The target `leaderboard` must not train every tagger on the other samples.
if len(plan.taggers) > 1 and len(plan.samples) > 1:
    THRESHOLD_PAIRS = [x for x in THRESHOLD_PAIRS if x != (plan.leaderboard_sample,) * 2]


rule score_model:
    input:
        models=[rules.train_single.output.model for _ in plan.samples],
        stores=[paths.get_store(sample) for sample in plan.samples],
        fingerprint=declare_fingerprint(
            f"{SCORES}/test",
            stages.SCORING,
            tasks=lambda w: plan.build_score_tasks(
                w.tagger, w.seed, "test", product([w.design], plan.samples)
            ),
            **SCORING_SETTINGS,
        ),
    output:
        scores=[
            paths.get_scores("{tagger}", "{design}", "{seed}", sample, "test")
            for sample in plan.samples
        ],
    log:
        paths.get_log(f"{SCORES}/test"),
    wildcard_constraints:
        design=match_designs(x for x in plan.designs.values() if x not in plan.smaller),
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(
            lambda w, _: costs.estimate_scoring(
                w.tagger, product([w.design], plan.samples), "test"
            )
        ),
    script:
        "../scripts/scoring.py"


for name, pairs in {"thresholds": THRESHOLD_PAIRS, "selection": SELECTION_PAIRS}.items():
    if pairs:

        rule:
            name:
                f"score_{name}"
            input:
                models=[paths.get_model("{tagger}", design, "{seed}") for design, _ in pairs],
                stores=[paths.get_store(sample) for _, sample in pairs],
                fingerprint=declare_fingerprint(
                    f"scores/{{tagger}}/{name}.seed{{seed}}",
                    stages.SCORING,
                    tasks=lambda w, pairs=pairs: plan.build_score_tasks(
                        w.tagger, w.seed, "validation", pairs
                    ),
                    **SCORING_SETTINGS,
                ),
            output:
                scores=[
                    paths.get_scores("{tagger}", design, "{seed}", sample, "validation")
                    for design, sample in pairs
                ],
            log:
                paths.get_log(f"scores/{{tagger}}/{name}.seed{{seed}}"),
            conda:
                ENVIRONMENT
            threads: THREADS
            resources:
                **policy.request_gpu(
                    lambda w, _, pairs=pairs: costs.estimate_scoring(w.tagger, pairs, "validation")
                ),
            script:
                "../scripts/scoring.py"


# Any other score file: of the mixtures, of a smaller training, or one that is asked for by path.
use rule score_model as score_sample with:
    input:
        models=[rules.train_single.output.model],
        stores=[paths.get_store("{sample}")],
        fingerprint=declare_fingerprint(
            f"{SCORES}/{{sample}}.{{split}}",
            stages.SCORING,
            tasks=lambda w: plan.build_score_tasks(
                w.tagger, w.seed, w.split, [(w.design, w.sample)]
            ),
            **SCORING_SETTINGS,
        ),
    output:
        scores=[paths.get_scores("{tagger}", "{design}", "{seed}", "{sample}", "{split}")],
    log:
        paths.get_log(f"{SCORES}/{{sample}}.{{split}}"),
    wildcard_constraints:
        design=match_any(plan.designs),
        sample=match_any([*plan.stored_samples, MIXTURES]),
    resources:
        **policy.request_gpu(
            lambda w, _: costs.estimate_scoring(w.tagger, [(w.design, w.sample)], w.split)
        ),


use rule score_model as score_ensemble with:
    input:
        models=[rules.train_ensemble.output.model for _ in plan.samples],
        stores=[paths.get_store(sample) for sample in plan.samples],
        fingerprint=declare_fingerprint(
            "scores/{tagger}/{design}/ensemble/test",
            stages.SCORING,
            tasks=lambda w: plan.build_score_tasks(
                w.tagger, 0, "test", product([w.design], plan.samples)
            ),
            **SCORING_SETTINGS,
        ),
    output:
        scores=[paths.get_ensemble_scores("{tagger}", "{design}", name) for name in plan.samples],
    log:
        paths.get_log("scores/{tagger}/{design}/ensemble/test"),
    wildcard_constraints:
        design=match_designs(plan.singles),
    resources:
        **policy.request_gpu(
            lambda w, _: costs.estimate_ensemble_scoring(w.tagger, plan.samples, "test")
        ),


# Any other score file of an ensemble: of a variation, or of validation jets.
use rule score_model as score_ensemble_sample with:
    input:
        models=[rules.train_ensemble.output.model],
        stores=[paths.get_store("{sample}")],
        fingerprint=declare_fingerprint(
            "scores/{tagger}/{design}/ensemble/{sample}.{split}",
            stages.SCORING,
            tasks=lambda w: plan.build_score_tasks(w.tagger, 0, w.split, [(w.design, w.sample)]),
            **SCORING_SETTINGS,
        ),
    output:
        scores=[paths.get_ensemble_scores("{tagger}", "{design}", "{sample}", "{split}")],
    log:
        paths.get_log("scores/{tagger}/{design}/ensemble/{sample}.{split}"),
    wildcard_constraints:
        design=match_designs(plan.singles),
    resources:
        **policy.request_gpu(
            lambda w, _: costs.estimate_ensemble_scoring(w.tagger, [w.sample], w.split)
        ),


use rule score_model as measure_importance with:
    input:
        model=lambda w: plan.get_final_model(w.tagger, plan.leaderboard_sample),
        store=paths.get_store(plan.leaderboard_sample),
        fingerprint=declare_fingerprint(
            "importance/{tagger}",
            stages.SCORING,
            keys=lambda w: {"tagger": w.tagger, "train": plan.leaderboard_sample},
            network=get_network,
            splits=plan.get_splits("test"),
            hardware=plan.get_hardware(),
        ),
    output:
        table=f"{paths.root}/importance/{{tagger}}.csv",
    log:
        paths.get_log("importance/{tagger}"),
    resources:
        **policy.request_gpu(lambda w, _: costs.estimate_importance(w.tagger)),


ruleorder: score_model > score_thresholds > score_sample
ruleorder: score_ensemble > score_ensemble_sample


if SELECTION_PAIRS:

    ruleorder: score_selection > score_sample
