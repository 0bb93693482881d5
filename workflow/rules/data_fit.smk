# The fit to data, and the scale factors that follow from it.
fit = interpolation.fit

if fit:
    DEFAULT_TABLES += ["data_fit"]
    JOINT_ENSEMBLE = f"models/{fit.tagger}/{fit.design}/ensemble"
    JOINT_SETTINGS = {
        "spec": fit.spec,
        "path": fit.path,
        "reweight_spectra": settings.reweight_spectra,
    }

    use rule train_single as train_joint_member with:
        input:
            list_pretraining_inputs(fit.tagger, 0) if plan.primary_tagger else [],
            stores=interpolation.list_stores(fit.path),
            fingerprint=declare_fingerprint(
                f"{JOINT_ENSEMBLE}/member{{member}}",
                stages.INTERPOLATION,
                index=lambda w: int(w.member),
                **JOINT_SETTINGS,
            ),
        output:
            model=paths.get_member(fit.tagger, fit.design, "{member}"),
            curves=paths.get_member(fit.tagger, fit.design, "{member}", "curves.csv"),
        log:
            paths.get_log(f"{JOINT_ENSEMBLE}/member{{member}}"),
        wildcard_constraints:
            member=r"0|[1-9]\d*",
        resources:
            **policy.request_gpu(
                lambda *_: costs.estimate_training(fit.tagger, fit.samples, fraction=0.5)
            ),

    use rule train_single as train_joint_ensemble with:
        input:
            stores=interpolation.list_stores(fit.path),
            members=fit.list_members(),
            fingerprint=declare_fingerprint(
                f"{JOINT_ENSEMBLE}/model", stages.INTERPOLATION, **JOINT_SETTINGS
            ),
        output:
            model=paths.get_ensemble(fit.tagger, fit.design),
        log:
            paths.get_log(f"{JOINT_ENSEMBLE}/model"),
        resources:
            **policy.request_gpu(lambda *_: costs.estimate_joint_outputs(fit, fit.samples, "train")),

    rule apply_joint_model:
        input:
            model=rules.train_joint_ensemble.output.model,
            stores=[paths.get_store(sample) for sample in fit.scored_samples],
            fingerprint=declare_fingerprint(
                "data_fit/outputs",
                stages.INTERPOLATION,
                network=fit.spec["tagger"],
                hardware=plan.get_hardware(),
            ),
        output:
            **fit.list_outputs(),
        log:
            paths.get_log("data_fit/outputs"),
        conda:
            ENVIRONMENT
        threads: THREADS
        resources:
            **policy.request_gpu(
                lambda *_: costs.estimate_joint_outputs(fit, fit.scored_samples, "all")
            ),
        script:
            "../scripts/interpolation.py"

    use rule tabulate_performance as tabulate_data_fit with:
        input:
            **fit.list_outputs(),
            fingerprint=declare_fingerprint(
                "tables/data_fit", stages.TABLES, settings=fit.describe_datasets()
            ),
        output:
            table=paths.get_table("data_fit"),
            histograms=paths.get_table("data_vs_simulation"),
            weights=[fit.get_file(f"weights/{sample}.csv") for sample in fit.samples],
        log:
            paths.get_log("tables/data_fit"),
        localrule: False
        resources:
            **request_streaming(memory_fraction=20),


if fit and fit.regions:

    use rule apply_joint_model as score_regions with:
        input:
            model=lambda w: fit.get_final_model(w.tagger),
            stores=[paths.get_store(region) for region in fit.regions],
            fingerprint=declare_fingerprint(
                "data_fit/scores/{tagger}", stages.INTERPOLATION, **SCORING_SETTINGS
            ),
        output:
            scores=[fit.get_region_scores("{tagger}", region) for region in fit.regions],
        log:
            paths.get_log("data_fit/scores/{tagger}"),
        resources:
            **policy.request_gpu(
                lambda w, _: costs.estimate_ensemble_scoring(w.tagger, fit.regions, "all")
            ),


if fit and fit.taggers:
    DEFAULT_TABLES += ["scale_factors"]

    use rule tabulate_performance as tabulate_scale_factors with:
        input:
            **fit.list_outputs(),
            scores=list(fit.list_scores().values()),
            observables=paths.get_observables(fit.nominal_sample),
            fingerprint=declare_fingerprint(
                "tables/scale_factors",
                stages.TABLES,
                settings=fit.describe_datasets(),
                score_keys=list(fit.list_scores()),
                working_points=asdict(settings.working_points),
            ),
        output:
            table=paths.get_table("scale_factors"),
            corrections=paths.get_table("scale_factors", "json"),
        log:
            paths.get_log("tables/scale_factors"),
        localrule: False
        resources:
            **request_streaming(memory_fraction=20),
