rule train_single:
    input:
        list_pretrained_models,
        store=paths.get_store("{design}"),
        fingerprint=declare_fingerprint(MODEL, stages.TRAINING, spec=get_spec),
    output:
        model=paths.get_model("{tagger}", "{design}", "{seed}"),
        curves=paths.get_curves("{tagger}", "{design}", "{seed}"),
    log:
        paths.get_log(MODEL),
    wildcard_constraints:
        design=match_designs(plan.singles),
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(lambda w, _: costs.estimate_design(w.tagger, get_design(w))),
    script:
        "../scripts/training.py"


plan.add_designs(plan.smaller)


use rule train_single as train_smaller with:
    input:
        list_pretrained_models,
        store=paths.get_store(plan.samples[0]),
        fingerprint=declare_fingerprint(
            MODEL,
            stages.TRAINING,
            spec=lambda w: plan.get_smaller_spec(w.tagger, w.design, w.seed),
        ),
    wildcard_constraints:
        design=match_designs(plan.smaller),


MEMBER = "models/{tagger}/{design}/ensemble/member{member}"


use rule train_single as train_member with:
    input:
        lambda w: list_pretraining_inputs(w.tagger, 0),
        store=paths.get_store("{design}"),
        fingerprint=declare_fingerprint(
            MEMBER,
            stages.TRAINING,
            spec=lambda w: plan.get_ensemble_spec(w.tagger),
            index=lambda w: int(w.member),
        ),
    output:
        model=paths.get_member("{tagger}", "{design}", "{member}"),
        curves=paths.get_member("{tagger}", "{design}", "{member}", "curves.csv"),
    log:
        paths.get_log(MEMBER),
    wildcard_constraints:
        design=match_designs(plan.singles),
        member=r"0|[1-9]\d*",
    resources:
        **policy.request_gpu(
            lambda w, _: costs.estimate_training(w.tagger, [w.design], fraction=0.5)
        ),


use rule train_single as train_ensemble with:
    input:
        store=paths.get_store("{design}"),
        members=lambda w: plan.list_members(w.tagger, w.design),
        fingerprint=declare_fingerprint(
            "models/{tagger}/{design}/ensemble/model",
            stages.TRAINING,
            spec=lambda w: plan.get_ensemble_spec(w.tagger),
        ),
    output:
        model=paths.get_ensemble("{tagger}", "{design}"),
    log:
        paths.get_log("models/{tagger}/{design}/ensemble/model"),
    wildcard_constraints:
        design=match_designs(plan.singles),
        tagger=match_any(plan.ensemble_taggers),
    resources:
        **policy.request_gpu(
            lambda w, _: costs.estimate_passes(w.tagger, [w.design], "validation", 1)
        ),
