from jetgauge.studies.uncertainty.file_checks import check_variation_files
from jetgauge.studies.uncertainty.plan import BudgetPlan

NOMINAL = plan.nominal_sample
CUT_TAGGERS = [name for name in settings.taggers if not plan.explain_missing(name, NOMINAL)]


use rule tabulate_performance as tabulate_cuts with:
    input:
        store=paths.get_store(NOMINAL),
        observables=paths.get_observables(NOMINAL),
        validation=[
            plan.list_final_scores(x, NOMINAL, NOMINAL, "validation")[0] for x in CUT_TAGGERS
        ],
        test=[plan.list_final_scores(x, NOMINAL, NOMINAL, "test")[0] for x in CUT_TAGGERS],
        fingerprint=declare_fingerprint(
            "tables/cuts",
            stages.TABLES,
            taggers=CUT_TAGGERS,
            settings=asdict(settings.working_points),
        ),
    output:
        cuts=paths.get_table("cuts"),
        performance=paths.get_table("cut_performance"),
        spectra=paths.get_table("mass_spectra"),
    log:
        paths.get_log("tables/cuts"),
    localrule: False
    resources:
        **request_streaming(memory_fraction=0.3),


if settings.uncertainties:
    with exit_on_error():
        budget = BudgetPlan(plan, settings.uncertainties)
        if workflow.is_main_process:
            check_variation_files(sources, budget.samples, budget.score_columns)
            for reasons in budget.missing_scores.values():
                for reason in reasons.values():
                    print(f"jetgauge: {reason}. Its entries stay empty.", file=sys.stderr)
    DEFAULT_TABLES += ["uncertainty", "uncertainty_entries", "cuts", "cut_performance"]

    use rule tabulate_performance as tabulate_uncertainty with:
        input:
            stores=[paths.get_store(sample) for sample in budget.samples],
            scores=budget.list_scores(),
            observables=paths.get_observables(NOMINAL),
            fingerprint=declare_fingerprint(
                "tables/uncertainty",
                stages.TABLES,
                samples=budget.samples,
                score_keys=budget.score_keys,
                missing_scores=budget.missing_scores,
                budget_spec=budget.build_spec(),
            ),
        output:
            table=paths.get_table("uncertainty"),
            entries=paths.get_table("uncertainty_entries"),
        log:
            paths.get_log("tables/uncertainty"),
        localrule: False
        resources:
            **request_streaming(memory_fraction=0.3),
