OTHERS = limit.settings.others
TRUTH = limit.list_likelihoods([limit.true_fit], limit.truth)[0]
ON_REAL = limit.list_likelihoods([limit.true_fit], limit.real)[0]
ON_SYNTHETIC = limit.list_scores(limit.settings.taggers, [limit.truth], limit.truth)
SCANS = limit.select_runs("training_size", "constituents")

LIMIT_TABLES = ["limit", "limit_summary", "limit_checks", "limit_fidelity", "limit_observables"]
LIMIT_TABLES += ["limit_shortfall", "limit_reweighting"] if OTHERS else []
LIMIT_TABLES += ["limit_published"] if limit.settings.published else []
DEFAULT_TABLES += LIMIT_TABLES


use rule tabulate_performance as tabulate_limit_checks with:
    input:
        truth=TRUTH,
        nulls=limit.list_claims(limit.nulls),
        claims=limit.list_claims(limit.closures),
        on_truth=limit.list_likelihoods(limit.closures, limit.truth),
        on_real=ON_REAL,
        real_scores=limit.list_real_scores(),
        fingerprint=declare_fingerprint("tables/limit_checks", stages.TABLES),
    output:
        table=paths.get_table("limit_checks"),
    log:
        paths.get_log("tables/limit_checks"),


use rule tabulate_performance as tabulate_limit with:
    input:
        truth=TRUTH,
        scores=ON_SYNTHETIC + limit.list_scores([limit.scanned_tagger], SCANS, limit.truth),
        nulls=limit.list_claims(limit.nulls),
        checks=paths.get_table("limit_checks"),
        fingerprint=declare_fingerprint("tables/limit", stages.TABLES),
    output:
        table=paths.get_table("limit"),
        summary=paths.get_table("limit_summary"),
        rocs=paths.get_table("limit_rocs"),
    log:
        paths.get_log("tables/limit"),


use rule tabulate_performance as tabulate_limit_fidelity with:
    input:
        truth=TRUTH,
        on_real=ON_REAL,
        scores=[
            path
            for tested in REAL_AND_SYNTHETIC
            for path in limit.list_scores([limit.scanned_tagger], REAL_AND_SYNTHETIC, tested)
        ],
        classifier=rules.run_two_sample_test.output.table,
        fingerprint=declare_fingerprint("tables/limit_fidelity", stages.TABLES),
    output:
        table=paths.get_table("limit_fidelity"),
    log:
        paths.get_log("tables/limit_fidelity"),


use rule tabulate_performance as tabulate_limit_shortfall with:
    input:
        truth=TRUTH,
        ratios=limit.list_likelihoods([get_fit_name(name) for name in OTHERS], limit.truth),
        in_domain=ON_SYNTHETIC,
        out_of_domain=limit.list_scores(
            limit.settings.taggers, limit.select_runs("shortfall"), limit.truth
        ),
        checks=paths.get_table("limit_checks"),
        fingerprint=declare_fingerprint("tables/limit_shortfall", stages.TABLES),
    output:
        table=paths.get_table("limit_shortfall"),
    log:
        paths.get_log("tables/limit_shortfall"),


use rule tabulate_performance as tabulate_limit_reweighting with:
    input:
        tables=expand(rules.check_reweighter.output.table, other=OTHERS, label=[1, 0]),
        fingerprint=declare_fingerprint("tables/limit_reweighting", stages.TABLES),
    output:
        table=paths.get_table("limit_reweighting"),
    log:
        paths.get_log("tables/limit_reweighting"),


use rule tabulate_performance as limit_variants with:
    input:
        validation=limit.list_likelihoods(limit.variants, limit.real, "validation"),
        test=limit.list_likelihoods(limit.variants, limit.real),
        nulls=limit.list_claims(limit.variant_nulls),
        fingerprint=declare_fingerprint("tables/limit_variants", stages.TABLES),
    output:
        table=paths.get_table("limit_variants"),
    log:
        paths.get_log("tables/limit_variants"),


if limit.settings.published:

    use rule tabulate_performance as limit_published with:
        input:
            fingerprint=declare_fingerprint(
                "tables/limit_published",
                stages.TABLES,
                **{key: list(map(Path, files)) for key, files in limit.settings.published},
            ),
        output:
            table=paths.get_table("limit_published"),
        log:
            paths.get_log("tables/limit_published"),


# It reads whole stores, so it is not a local rule.
rule tabulate_limit_observables:
    input:
        stores=[paths.get_store(name) for name in REAL_AND_SYNTHETIC],
        grid=limit.grid,
        fingerprint=declare_fingerprint(
            "tables/limit_observables",
            stages.TABLES,
            views=[limit.build_view(name, "train") for name in REAL_AND_SYNTHETIC],
        ),
    output:
        table=paths.get_table("limit_observables"),
        histograms=paths.get_table("limit_histograms"),
    log:
        paths.get_log("tables/limit_observables"),
    conda:
        ENVIRONMENT
    resources:
        **request_streaming(memory_fraction=0.1),
    script:
        "../scripts/tables.py"
