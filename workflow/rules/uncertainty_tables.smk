from jetgauge.pipeline.provenance import get_record_path

DEFAULT_TABLES += ["performance", "working_points"]


# The same table serves the target `several`, with its designs.
rule tabulate_performance:
    input:
        scores=lambda w: plan.list_scores(
            interpolation.several if w.table == "several" else plan.default_designs
        ),
        external=lambda w: [] if w.table == "several" else plan.list_external_scores(),
        fingerprint=declare_fingerprint(
            "tables/{table}",
            stages.TABLES,
            pairs=lambda w: [] if w.table == "several" else interpolation.mixed_pair_names,
        ),
    output:
        table=paths.get_table("{table}"),
        summary=paths.get_table("{table}_summary"),
    log:
        paths.get_log("tables/{table}"),
    wildcard_constraints:
        table="performance|several",
    localrule: True
    conda:
        ENVIRONMENT
    script:
        "../scripts/tables.py"


if plan.ensemble_taggers:
    DEFAULT_TABLES += ["ensemble_performance"]

    use rule tabulate_performance as tabulate_ensemble_performance with:
        input:
            scores=plan.list_ensemble_scores(),
            fingerprint=declare_fingerprint("tables/ensemble_performance", stages.TABLES),
        output:
            table=paths.get_table("ensemble_performance"),
        log:
            paths.get_log("tables/ensemble_performance"),
        localrule: True


if plan.has_particles:
    DEFAULT_TABLES += ["wasserstein"]


use rule tabulate_performance as tabulate_observables with:
    input:
        observables=plan.list_observables(),
        fingerprint=declare_fingerprint(
            "tables/observables", stages.TABLES, names=settings.observables
        ),
    output:
        wasserstein=paths.get_table("wasserstein"),
        performance=paths.get_table("observable_performance"),
    log:
        paths.get_log("tables/observables"),
    localrule: True


if plan.list_ranking_scores():
    DEFAULT_TABLES += ["observable_ranking"] * plan.ranks_observables

    use rule tabulate_performance as tabulate_observable_ranking with:
        input:
            scores=plan.list_ranking_scores(),
            observables=plan.list_observables(),
            fingerprint=declare_fingerprint(
                "tables/observable_ranking",
                stages.TABLES,
                names=settings.observables,
                nominal_sample=plan.nominal_sample,
                efficiency=settings.working_points.efficiencies[0],
            ),
        output:
            table=paths.get_table("observable_ranking"),
        log:
            paths.get_log("tables/observable_ranking"),
        localrule: True


use rule tabulate_performance as tabulate_feature_importance with:
    input:
        parts=expand(rules.measure_importance.output.table, tagger=plan.taggers),
        fingerprint=declare_fingerprint("tables/feature_importance", stages.TABLES),
    output:
        table=paths.get_table("feature_importance"),
    log:
        paths.get_log("tables/feature_importance"),
    localrule: True


if plan.taggers:
    DEFAULT_TABLES += ["auc_matrix", "rej50_matrix", "parabola_fits", "training_curves"]


use rule tabulate_performance as tabulate_matrix with:
    input:
        scores=plan.list_scores(plan.singles, primary_only=True),
        fingerprint=declare_fingerprint(
            "tables/{quantity}_matrix",
            stages.TABLES,
            quantity=lambda w: w.quantity,
            titles={name: settings.titles[name] for name in plan.samples},
        ),
    output:
        csv=paths.get_table("{quantity}_matrix"),
        latex=paths.get_table("{quantity}_matrix", "tex"),
    log:
        paths.get_log("tables/{quantity}_matrix"),
    wildcard_constraints:
        quantity="auc|rej50",
    localrule: True


use rule tabulate_performance as tabulate_parabolas with:
    input:
        scores=plan.list_scores(plan.default_designs),
        fingerprint=declare_fingerprint("tables/parabola_fits", stages.TABLES),
    output:
        table=paths.get_table("parabola_fits"),
    log:
        paths.get_log("tables/parabola_fits"),
    localrule: True


use rule tabulate_performance as tabulate_working_points with:
    input:
        scores=plan.list_working_point_scores(),
        observables=plan.list_observables(list(dict.fromkeys([plan.nominal_sample, *plan.samples]))),
        fingerprint=declare_fingerprint(
            "tables/working_points", stages.TABLES, settings=asdict(settings.working_points)
        ),
    output:
        table=paths.get_table("working_points"),
    log:
        paths.get_log("tables/working_points"),
    localrule: True


CURVES = {"training_curves": plan.describe_curves(), "tagger_curves": plan.describe_final_curves()}


use rule tabulate_performance as tabulate_training_curves with:
    input:
        curves=lambda w: list(CURVES[w.table]),
        fingerprint=declare_fingerprint(
            "tables/{table}", stages.TABLES, model_keys=lambda w: list(CURVES[w.table].values())
        ),
    output:
        table=paths.get_table("{table}"),
    log:
        paths.get_log("tables/{table}"),
    wildcard_constraints:
        table=match_any(CURVES),
    localrule: True


if len(settings.taggers) > 1 and plan.list_leaderboard_scores():
    DEFAULT_TABLES += ["leaderboard"]
RANKS_BY_BUDGET = settings.uncertainties and plan.leaderboard_sample == plan.nominal_sample


use rule tabulate_performance as leaderboard with:
    input:
        **({"limit": paths.get_table("limit")} if limit else {}),
        **({"budget": paths.get_table("uncertainty")} if RANKS_BY_BUDGET else {}),
        scores=plan.list_leaderboard_scores(),
        validation=plan.list_validation_scores(),
        observables=plan.list_observables(),
        fingerprint=declare_fingerprint(
            "tables/leaderboard",
            stages.TABLES,
            pretrained=plan.get_pretraining_samples(),
            sweep_points=plan.describe_sweep_points(),
            records={
                name: [str(get_record_path(path)) for path in plan.list_final_networks(name)]
                for name in plan.taggers
            },
        ),
    output:
        table=paths.get_table("leaderboard"),
    log:
        paths.get_log("tables/leaderboard"),
    localrule: True


if plan.smaller:
    DEFAULT_TABLES += ["training_size"]

    use rule tabulate_performance as tabulate_training_size with:
        input:
            scores=plan.list_scores(plan.smaller + plan.singles[:1], plan.samples[:1]),
            fingerprint=declare_fingerprint(
                "tables/training_size",
                stages.TABLES,
                full_size_settings={
                    name: {
                        "training_size": settings.splits.train,
                        "epochs": tagger.training.epochs,
                    }
                    for name, tagger in plan.tagger_configs.items()
                    if name in plan.taggers
                },
            ),
        output:
            table=paths.get_table("training_size"),
            summary=paths.get_table("training_size_summary"),
        log:
            paths.get_log("tables/training_size"),
        localrule: True


use rule tabulate_performance as tabulate_jet_ids with:
    input:
        store=paths.get_store("{sample}"),
        fingerprint=declare_fingerprint("tables/jet_ids/{sample}", stages.TABLES, splits=ALL_SPLITS),
    output:
        table=paths.get_table("jet_ids/{sample}"),
    log:
        paths.get_log("tables/jet_ids/{sample}"),
    localrule: True
