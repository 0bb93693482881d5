from jetgauge.studies.uncertainty import scaling_plan

if scaling_plan.has_extrapolation(plan):
    DEFAULT_TABLES += ["scaling_extrapolation"]

    use rule tabulate_performance as tabulate_scaling_extrapolation with:
        input:
            scores=plan.list_scores(plan.smaller + plan.singles[:1], plan.samples[:1]),
            fingerprint=declare_fingerprint(
                "tables/scaling_extrapolation", stages.TABLES, full_size=settings.splits.train
            ),
        output:
            table=paths.get_table("scaling_extrapolation"),
        log:
            paths.get_log("tables/scaling_extrapolation"),
        localrule: True


SOLVABLE_SAMPLES = scaling_plan.list_solvable_samples(plan)
if SOLVABLE_SAMPLES:
    DEFAULT_TABLES += ["optimum_distance"]

    use rule tabulate_performance as tabulate_optimum_distance with:
        input:
            scores=scaling_plan.list_distance_scores(plan),
            stores=[paths.get_store(sample) for sample in SOLVABLE_SAMPLES],
            fingerprint=declare_fingerprint(
                "tables/optimum_distance",
                stages.TABLES,
                samples=SOLVABLE_SAMPLES,
                column=scaling_plan.RATIO_COLUMN,
                splits=plan.get_splits("train"),
            ),
        output:
            table=paths.get_table("optimum_distance"),
        log:
            paths.get_log("tables/optimum_distance"),
        localrule: True
