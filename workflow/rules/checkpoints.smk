TESTED_SAMPLES = [*plan.samples, *plan.variation_samples]


# A tagger that starts from a user's checkpoint trains only after this check.
rule check_checkpoint:
    input:
        stores=[paths.get_store(sample) for sample in TESTED_SAMPLES],
        fingerprint=declare_fingerprint(
            "checkpoints/{tagger}",
            stages.CHECKPOINTS,
            checkpoint=lambda w: plan.list_checkpoints(w.tagger)[0],
            samples=TESTED_SAMPLES,
            splits=plan.get_splits("test"),
        ),
    output:
        marker=CHECKPOINT_MARKER,
    log:
        paths.get_log("checkpoints/{tagger}"),
    conda:
        ENVIRONMENT
    resources:
        **request_streaming(memory_fraction=0.1),
    script:
        "../scripts/checkpoints.py"
