REWEIGHTER = "reweighters/{link}/seed{seed}/label{label}"
REWEIGHTING = settings.interpolation.reweighting
REWEIGHTER_EPOCHS = REWEIGHTING.epochs or settings.training.epochs
REWEIGHTER_JETS = [plan.nominal_sample]  # One class of two samples has as many.
REWEIGHTED = [
    *interpolation.conditional,
    *interpolation.continuous,
    *interpolation.weak_conditional,
    *interpolation.several,
]


wildcard_constraints:
    link=match_any(interpolation.list_links(REWEIGHTED)),


rule learn_weights:
    input:
        stores=lambda w: interpolation.list_stores(w.link),
        fingerprint=declare_fingerprint(
            f"{REWEIGHTER}/weights",
            stages.INTERPOLATION,
            link=lambda w: interpolation.describe_link(w.link, w.label),
            spec=lambda w: plan.get_reweighter_spec(w.seed),
            settings=asdict(REWEIGHTING),
        ),
    output:
        weights=f"{paths.root}/{REWEIGHTER}/weights.h5",
        models=[f"{paths.root}/{REWEIGHTER}/fold{fold}.pt" for fold in range(REWEIGHTING.folds)],
    log:
        paths.get_log(f"{REWEIGHTER}/weights"),
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(
            costs.estimate_training(None, REWEIGHTER_JETS, REWEIGHTING.folds * REWEIGHTER_EPOCHS)
        ),
    script:
        "../scripts/interpolation.py"


rule run_closure_test:
    input:
        stores=lambda w: interpolation.list_stores(w.link),
        weights=rules.learn_weights.output.weights,
        fingerprint=declare_fingerprint(
            f"{REWEIGHTER}/closure",
            stages.INTERPOLATION,
            link=lambda w: interpolation.describe_link(w.link, w.label),
            spec=lambda w: plan.get_reweighter_spec(w.seed),
        ),
    output:
        table=f"{paths.root}/{REWEIGHTER}/closure.csv",
    log:
        paths.get_log(f"{REWEIGHTER}/closure"),
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(costs.estimate_training(None, REWEIGHTER_JETS, REWEIGHTER_EPOCHS)),
    script:
        "../scripts/interpolation.py"


if settings.interpolation.weak.enriched:

    rule store_mixtures:
        input:
            fingerprint=declare_fingerprint(
                f"jets/{MIXTURES}",
                stages.INTERPOLATION,
                enriched=list(map(Path, settings.interpolation.weak.enriched)),
                depleted=list(map(Path, settings.interpolation.weak.depleted)),
                min_pt=settings.min_pt,
            ),
        output:
            store=paths.get_store(MIXTURES),
        log:
            paths.get_log(f"jets/{MIXTURES}"),
        conda:
            ENVIRONMENT
        resources:
            **policy.request_cpu(
                lambda *_: estimate_streaming(sizes.estimate_store_mb(MIXTURES), 3)
            ),
        script:
            "../scripts/interpolation.py"

elif CALIBRATION:

    rule sample_mixtures:
        input:
            sample=paths.get_store(CALIBRATION),
            fingerprint=declare_fingerprint(
                f"jets/{MIXTURES}",
                stages.INTERPOLATION,
                fractions=interpolation.get_fractions(),
                splits=ALL_SPLITS,
            ),
        output:
            store=paths.get_store(MIXTURES),
        log:
            paths.get_log(f"jets/{MIXTURES}"),
        conda:
            ENVIRONMENT
        resources:
            **request_streaming(memory_fraction=3),
        script:
            "../scripts/interpolation.py"


plan.add_designs(interpolation.default_designs, is_default=True)
plan.add_designs(interpolation.joint)


use rule train_single as train_joint with:
    input:
        list_pretrained_models,
        stores=list_design_stores,
        fingerprint=declare_fingerprint(
            MODEL,
            stages.INTERPOLATION,
            spec=get_spec,
            path=lambda w: get_design(w).train,
            reweight_spectra=settings.reweight_spectra,
        ),
    wildcard_constraints:
        design=match_designs(interpolation.joint),


plan.add_designs(interpolation.mixed)


use rule train_single as train_mixed with:
    input:
        list_pretrained_models,
        stores=list_design_stores,
        fingerprint=declare_fingerprint(
            MODEL, stages.INTERPOLATION, spec=get_spec, r=lambda w: get_design(w).points[0]["r"]
        ),
    wildcard_constraints:
        design=match_designs(interpolation.mixed),


plan.add_designs(REWEIGHTED)


use rule train_single as train_conditional with:
    input:
        list_pretrained_models,
        store=lambda w: list_design_stores(w)[0],
        weights=lambda w: interpolation.list_reweighter_files(
            interpolation.list_links([get_design(w)]), "weights.h5", [w.seed]
        ),
        fingerprint=declare_fingerprint(
            MODEL, stages.INTERPOLATION, spec=get_spec, path=lambda w: get_design(w).train
        ),
    wildcard_constraints:
        design=match_designs(REWEIGHTED),


plan.add_designs(interpolation.weak_taggers)


use rule train_single as train_weak with:
    input:
        list_pretrained_models,
        store=paths.get_store(MIXTURES),
        fingerprint=declare_fingerprint(
            MODEL, stages.INTERPOLATION, spec=get_spec, fractions=interpolation.get_fractions()
        ),
    wildcard_constraints:
        design=match_designs(interpolation.weak_taggers),


plan.add_designs(interpolation.adversarial)


use rule train_single as train_adversarial with:
    input:
        list_pretrained_models,
        stores=list_design_stores,
        fingerprint=declare_fingerprint(
            MODEL,
            stages.INTERPOLATION,
            spec=get_spec,
            strength=lambda w: get_design(w).points[0]["strength"],
        ),
    wildcard_constraints:
        design=match_designs(interpolation.adversarial),
