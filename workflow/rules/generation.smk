rule prepare_generator:
    input:
        fingerprint=declare_fingerprint(
            "generated/{sample}/setup",
            stages.GENERATION,
            sample=lambda w: w.sample,
            request=lambda w: asdict(sources.requests[w.sample]),
        ),
    output:
        setup=directory(f"{sources.root}/{{sample}}/setup"),
    log:
        paths.get_log("generated/{sample}/setup"),
    wildcard_constraints:
        sample=match_any(sources.requests),
    conda:
        ENVIRONMENT
    resources:
        **policy.request_cpu(lambda w, _: costs.estimate_generator_setup(w.sample)),
    script:
        "../scripts/generation.py"


rule generate_shard:
    input:
        setup=rules.prepare_generator.output.setup,
        fingerprint=declare_fingerprint(
            "generated/{sample}/{channel}/{shard}",
            stages.GENERATION,
            request=lambda w: asdict(sources.requests[w.sample]),
            label=lambda w: sources.get_label(w.sample, w.channel),
            seed=lambda w: sources.get_shard_seed(w.sample, w.channel, w.shard),
            jet_count=lambda w: sources.samples[w.sample].shard_size,
        ),
    output:
        store=f"{sources.root}/{{sample}}/{{channel}}/{{shard}}.h5",
    log:
        paths.get_log("generated/{sample}/{channel}/{shard}"),
    wildcard_constraints:
        sample=match_any(sources.requests),
        channel=r"[a-z]+",
        shard=r"0|[1-9]\d*",
    conda:
        ENVIRONMENT
    resources:
        **policy.request_cpu(lambda w, _: costs.estimate_shard(w.sample)),
    script:
        "../scripts/generation.py"


rule simulate_detector:
    input:
        fingerprint=declare_fingerprint(
            "generated/{sample}/detector-{index}",
            stages.GENERATION,
            file=lambda w: sources.describe_event_file(w.sample, w.index),
            delphes_card=lambda w: sources.samples[w.sample].delphes_card,
            seed=lambda w: sources.samples[w.sample].seed,
        ),
    output:
        store=f"{sources.root}/{{sample}}/detector-{{index}}.h5",
    log:
        paths.get_log("generated/{sample}/detector-{index}"),
    wildcard_constraints:
        sample=match_any(sources.event_files),
        index=r"0|[1-9]\d*",
    conda:
        ENVIRONMENT
    resources:
        # A compressed file holds up to a hundred events in a megabyte.
        **policy.request_cpu(
            lambda w, _: Cost(60 + 5 * sources.measure_event_file_mb(w.sample, w.index), 1500)
        ),
    script:
        "../scripts/generation.py"


rule store_shards:
    input:
        shard_stores=lambda w: sources.list_shards(w.sample),
        fingerprint=declare_fingerprint(
            "jets/{sample}",
            stages.GENERATION,
            jet_count=lambda w: sources.samples[w.sample].jets,
            min_pt=settings.min_pt,
            reweight_spectra=settings.reweight_spectra,
            splits=plan.get_splits(),
        ),
    output:
        store=paths.get_store("{sample}"),
    log:
        paths.get_log("jets/{sample}"),
    wildcard_constraints:
        sample=match_any(sources.requests),
    conda:
        ENVIRONMENT
    resources:
        **request_streaming(memory_fraction=0.1),
    script:
        "../scripts/generation.py"
