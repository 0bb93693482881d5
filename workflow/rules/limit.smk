from jetgauge.generators.request import compute_shard_seed
from jetgauge.pipeline.limit_costs import LimitCosts
from jetgauge.studies.limit.plan import MAX_CLAIM_JETS, MAX_PAIRED_JETS, get_fit_name

SYNTHETIC = limit.settings.synthetic
SHARD = "limit/shards/{synthetic}/{part}/{index}"
LIMIT_MODEL = "limit/models/{tagger}/{run}/seed{seed}"
REAL_AND_SYNTHETIC = [limit.real, limit.truth]
CLAIM_JETS = min(SYNTHETIC.test, MAX_CLAIM_JETS)
limit_costs = LimitCosts(limit, sizes)


wildcard_constraints:
    fit=match_any(limit.fits),
    synthetic=match_any(limit.synthetic_samples),
    tested=match_any(REAL_AND_SYNTHETIC),
    run=match_any(limit.runs),
    other=match_any(limit.settings.others),


rule fit_grid:
    input:
        store=paths.get_store(limit.real),
        fingerprint=declare_fingerprint(
            "limit/grid",
            stages.LIMIT,
            splits=limit.build_view(limit.real, "train")["splits"],
            radius=limit.settings.radius,
            model=limit.settings.surrogate.model,
        ),
    output:
        grid=limit.grid,
    log:
        paths.get_log("limit/grid"),
    conda:
        ENVIRONMENT
    resources:
        **request_streaming(memory_fraction=0.1),
    script:
        "../scripts/limit.py"


rule train_surrogate:
    input:
        unpack(lambda w: limit.get_fit_inputs(w.fit)),
        grid=limit.grid,
        fingerprint=declare_fingerprint(
            "limit/surrogates/{fit}",
            stages.LIMIT,
            view=lambda w: limit.build_fit_view(w.fit),
            settings=lambda w: asdict(limit.fits[w.fit].settings),
            seed=lambda w: limit.get_fit_seed(w.fit),
            hardware=plan.get_hardware(),
        ),
    output:
        model=limit.get_surrogate("{fit}"),
    log:
        paths.get_log("limit/surrogates/{fit}"),
    # Everything else in this study waits for these.
    priority: 1
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(lambda w, _: limit_costs.estimate_fit(w.fit)),
    script:
        "../scripts/training.py"


rule sample_shard:
    input:
        model=lambda w: limit.get_surrogate(
            get_fit_name(limit.synthetic_samples[w.synthetic].origin)
        ),
        fingerprint=declare_fingerprint(
            SHARD,
            stages.LIMIT,
            shard=lambda w: limit.describe_shard(w.synthetic, w.part, w.index),
            hardware=plan.get_hardware(),
        ),
    output:
        store=f"{paths.root}/{SHARD}.jets.h5",
        likelihoods=f"{paths.root}/{SHARD}.likelihoods.h5",
    log:
        paths.get_log(SHARD),
    wildcard_constraints:
        part="train|validation|test|all",
        index=r"0|[1-9]\d*",
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(
            lambda w, _: limit_costs.estimate_sampling(
                2 * limit.describe_shard(w.synthetic, w.part, w.index)["per_class"]
            )
        ),
    script:
        "../scripts/limit.py"


rule store_synthetic:
    input:
        shards=lambda w: limit.list_shards(w.synthetic),
        shard_likelihoods=lambda w: limit.list_shards(w.synthetic, "likelihoods"),
        fingerprint=declare_fingerprint(
            "jets/{synthetic}",
            stages.LIMIT,
            origin=lambda w: limit.synthetic_samples[w.synthetic].origin,
        ),
    output:
        store=paths.get_store("{synthetic}"),
        likelihoods=f"{limit.root}/drawn/{{synthetic}}.h5",
    log:
        paths.get_log("jets/{synthetic}"),
    conda:
        ENVIRONMENT
    resources:
        **request_streaming(memory_fraction=0.1),
    script:
        "../scripts/limit.py"


rule score_likelihoods:
    input:
        model=limit.get_surrogate("{fit}"),
        store=paths.get_store("{tested}"),
        fingerprint=declare_fingerprint(
            "limit/likelihoods/{fit}/{tested}.{split}",
            stages.LIMIT,
            view=lambda w: limit.build_view(w.tested, w.split),
            constituents=limit.settings.fewer_constituents,
            names=lambda w: limit.describe_likelihoods(w.fit, w.tested, w.split),
            hardware=plan.get_hardware(),
        ),
    output:
        likelihoods=limit.list_likelihoods(["{fit}"], "{tested}", "{split}")[0],
    log:
        paths.get_log("limit/likelihoods/{fit}/{tested}.{split}"),
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(lambda w, _: limit_costs.estimate_likelihoods(w.tested, w.split)),
    script:
        "../scripts/limit.py"


rule estimate_optimum:
    input:
        model=limit.get_surrogate("{fit}"),
        fingerprint=declare_fingerprint(
            "limit/claims/{fit}",
            stages.LIMIT,
            jet_count=CLAIM_JETS,
            seed=lambda w: compute_shard_seed(w.fit, 0, 0, 0),
            constituents=limit.settings.fewer_constituents,
            hardware=plan.get_hardware(),
        ),
    output:
        likelihoods=limit.list_claims(["{fit}"])[0],
    log:
        paths.get_log("limit/claims/{fit}"),
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(limit_costs.estimate_sampling(CLAIM_JETS)),
    script:
        "../scripts/limit.py"


rule train_binned:
    input:
        list_pretrained_models,
        store=lambda w: paths.get_store(limit.runs[w.run].sample),
        grid=limit.grid,
        fingerprint=declare_fingerprint(
            LIMIT_MODEL,
            stages.LIMIT,
            view=lambda w: limit.build_run_view(w.run),
            spec=lambda w: limit.get_spec(w.tagger, w.run, w.seed),
        ),
    output:
        model=limit.get_model("{tagger}", "{run}", "{seed}"),
        curves=limit.get_model("{tagger}", "{run}", "{seed}", "curves.csv"),
    log:
        paths.get_log(LIMIT_MODEL),
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(lambda w, _: limit_costs.estimate_run(w.tagger, w.run)),
    script:
        "../scripts/training.py"


# One job scores all of a tagger's runs and seeds that a table needs together.
for name, batch in limit.group_score_tasks().items():

    rule:
        name:
            f"score_binned_{name}"
        input:
            models=[limit.get_model("{tagger}", run, seed) for run, seed, _ in batch],
            stores=[paths.get_store(tested) for _, _, tested in batch],
            grid=limit.grid,
            fingerprint=declare_fingerprint(
                f"limit/scores/{{tagger}}/{name}",
                stages.LIMIT,
                tasks=lambda w, batch=batch: [limit.build_score_task(w.tagger, *x) for x in batch],
                network=get_network,
                prediction=asdict(settings.prediction),
                hardware=plan.get_hardware(),
            ),
        output:
            scores=[limit.get_scores("{tagger}", *task) for task in batch],
        log:
            paths.get_log(f"limit/scores/{{tagger}}/{name}"),
        conda:
            ENVIRONMENT
        threads: THREADS
        resources:
            **policy.request_gpu(
                lambda w, _, batch=batch: limit_costs.estimate_scoring(w.tagger, batch)
            ),
        script:
            "../scripts/limit.py"


rule run_two_sample_test:
    input:
        list_pretraining_inputs(limit.scanned_tagger, 0),
        stores=[paths.get_store(name) for name in REAL_AND_SYNTHETIC],
        grid=limit.grid,
        fingerprint=declare_fingerprint(
            "limit/real_or_synthetic",
            stages.LIMIT,
            views=[
                limit.build_view(name, "train", "validation", "test")
                for name in REAL_AND_SYNTHETIC
            ],
            spec=limit.get_spec(limit.scanned_tagger, limit.real, 0),
            tagger=limit.scanned_tagger,
            max_jets=MAX_PAIRED_JETS,
            prediction=asdict(settings.prediction),
        ),
    output:
        table=f"{limit.root}/real_or_synthetic.csv",
    log:
        paths.get_log("limit/real_or_synthetic"),
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(lambda *_: limit_costs.estimate_two_sample_test()),
    script:
        "../scripts/limit.py"


rule check_reweighter:
    input:
        stores=[paths.get_store("{other}@synthetic"), paths.get_store(limit.truth)],
        surrogates=[limit.get_surrogate(get_fit_name(name)) for name in ("{other}", limit.real)],
        fingerprint=declare_fingerprint(
            "limit/reweighters/{other}/label{label}",
            stages.LIMIT,
            names=lambda w: [w.other, limit.real],
            label=lambda w: int(w.label),
            spec=limit.get_reweighter_spec(),
            folds=settings.interpolation.reweighting.folds,
        ),
    output:
        table=f"{limit.root}/reweighters/{{other}}/label{{label}}.csv",
    log:
        paths.get_log("limit/reweighters/{other}/label{label}"),
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **policy.request_gpu(lambda *_: limit_costs.estimate_reweighter_check()),
    script:
        "../scripts/limit.py"
