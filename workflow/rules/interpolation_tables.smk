DEFAULT_TABLES += ["calibration"]
WEAK_TABLES = ["weak_recommendation", "weak_closure"] if interpolation.weak else []
# A table of the target `weak` has the prefix weak_, and the mixtures as its calibration sample.
SELECTIONS = {
    "": (CALIBRATION, plan.select_singles(CALIBRATION)),
    "weak_": (MIXTURES, interpolation.weak_taggers),
}
LINKS = {
    "": interpolation.default_links,
    "weak_": interpolation.list_links(interpolation.weak_conditional),
}


wildcard_constraints:
    prefix="(weak_)?",


use rule tabulate_performance as tabulate_calibration with:
    input:
        scores=plan.list_scores(plan.default_designs),
        external=plan.list_external_scores(),
        fingerprint=declare_fingerprint(
            "tables/calibration", stages.TABLES, pairs=interpolation.mixed_pair_names
        ),
    output:
        table=paths.get_table("calibration"),
    log:
        paths.get_log("tables/calibration"),
    localrule: True


# Each table's designs beside the single-sample ones, and its pairs with mixed trainings.
COMPARED_METHODS = interpolation.compared_methods
SCAN_TABLES = {
    "methods": (
        interpolation.select_scans(COMPARED_METHODS),
        interpolation.pair_names * ("mixed" in COMPARED_METHODS),
    ),
    "continuous": (interpolation.continuous, []),
}


use rule tabulate_performance as tabulate_scans with:
    input:
        scores=lambda w: plan.list_scores(
            plan.singles + [x for x in SCAN_TABLES[w.scans][0] if x not in plan.singles]
        ),
        fingerprint=declare_fingerprint(
            "tables/{scans}",
            stages.TABLES,
            pairs=lambda w: SCAN_TABLES[w.scans][1],
        ),
    output:
        table=paths.get_table("{scans}"),
        summary=paths.get_table("{scans}_summary"),
    log:
        paths.get_log("tables/{scans}"),
    wildcard_constraints:
        scans=match_any(SCAN_TABLES),
    localrule: True


if CALIBRATION:
    DEFAULT_TABLES += ["recommendation"]


use rule tabulate_performance as tabulate_recommendation with:
    input:
        lambda w: require_keys(SELECTIONS[w.prefix][1], "pairs and a calibration sample")(w),
        unpack(lambda w: interpolation.list_selection_scores(*SELECTIONS[w.prefix])),
        fingerprint=declare_fingerprint(
            "tables/{prefix}recommendation",
            stages.TABLES,
            pairs=interpolation.pair_names,
            methods=list(interpolation.methods),
            fractions=lambda w: interpolation.get_fractions() if w.prefix else None,
        ),
    output:
        table=paths.get_table("{prefix}recommendation"),
    log:
        paths.get_log("tables/{prefix}recommendation"),
    localrule: True


use rule tabulate_performance as tabulate_closure with:
    input:
        weights=lambda w: interpolation.list_reweighter_files(LINKS[w.prefix], "weights.h5"),
        classifiers=lambda w: interpolation.list_reweighter_files(LINKS[w.prefix], "closure.csv"),
        fingerprint=declare_fingerprint(
            "tables/{prefix}closure", stages.TABLES, r_grid=settings.interpolation.r
        ),
    output:
        table=paths.get_table("{prefix}closure"),
        sizes=paths.get_table("{prefix}effective_size"),
    log:
        paths.get_log("tables/{prefix}closure"),
    localrule: True


use rule tabulate_performance as tabulate_weak with:
    input:
        scores=plan.list_scores(plan.singles + interpolation.weak),
        mixtures=plan.list_scores(interpolation.weak, [MIXTURES]),
        fingerprint=declare_fingerprint(
            "tables/weak", stages.TABLES, fractions=interpolation.get_fractions()
        ),
    output:
        table=paths.get_table("weak"),
        summary=paths.get_table("weak_summary"),
    log:
        paths.get_log("tables/weak"),
    localrule: True


use rule tabulate_performance as tabulate_adversarial with:
    input:
        scores=plan.list_scores(interpolation.scans + interpolation.adversarial),
        fingerprint=declare_fingerprint(
            "tables/adversarial", stages.TABLES, pairs=interpolation.mixed_pair_names
        ),
    output:
        table=paths.get_table("adversarial"),
        summary=paths.get_table("adversarial_summary"),
    log:
        paths.get_log("tables/adversarial"),
    localrule: True
