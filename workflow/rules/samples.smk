from jetgauge.studies.sources import DOWNLOADS


# It has no fingerprint: its checksum identifies the file, whatever code or mirror fetches it.
rule download_file:
    output:
        file=f"{DOWNLOADS}/{{dataset}}/{{file}}",
    log:
        paths.get_log("downloads/{dataset}/{file}"),
    wildcard_constraints:
        dataset=match_any(sources.urls),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        url=lambda w: f"{sources.urls[w.dataset]}/{w.file}",
        checksum=lambda w: sources.get_checksum(w.dataset, w.file),
    script:
        "../scripts/samples.py"


# The user's files are in the fingerprint, since a new file may well have an old date.
rule store_files:
    input:
        ancient(lambda w: sources.list_downloads(w.sample)),
        lambda w: sources.list_detector_stores(w.sample),
        reference_stores=lambda w: [*map(paths.get_store, sources.list_references(w.sample) or ())],
        fingerprint=declare_fingerprint(
            "jets/{sample}",
            stages.SAMPLES,
            files=lambda w: sources.describe_files(w.sample),
            bundled=lambda w: sources.describe_bundled(w.sample),
            references=lambda w: sources.list_references(w.sample),
            min_pt=settings.min_pt,
            reweight_spectra=settings.reweight_spectra,
            splits=plan.get_splits(),
            requirements=lambda w: plan.get_requirements(w.sample),
        ),
    output:
        store=paths.get_store("{sample}"),
    log:
        paths.get_log("jets/{sample}"),
    wildcard_constraints:
        sample=match_any(sources.inputs),
    conda:
        ENVIRONMENT
    resources:
        # Decompressing the files and matching copies of jets take longer than writing the store.
        **policy.request_cpu(
            lambda w, _: estimate_streaming(3 * sizes.estimate_store_mb(w.sample), 0.15)
        ),
    script:
        "../scripts/samples.py"


rule derive_sample:
    input:
        base_store=lambda w: paths.get_store(sources.samples[w.sample].base_sample),
        fingerprint=declare_fingerprint(
            "jets/{sample}",
            stages.SAMPLES,
            base_sample=lambda w: sources.samples[w.sample].base_sample,
            variation=lambda w: asdict(sources.get_variation(w.sample)),
        ),
    output:
        store=paths.get_store("{sample}"),
    log:
        paths.get_log("jets/{sample}"),
    wildcard_constraints:
        sample=match_any(sources.derived),
    conda:
        ENVIRONMENT
    resources:
        **request_streaming(memory_fraction=0.05),
    script:
        "../scripts/samples.py"


rule compute_observables:
    input:
        store=paths.get_store("{sample}"),
        fingerprint=declare_fingerprint(
            "observables/{sample}",
            stages.SAMPLES,
            sample=lambda w: w.sample,
            splits=ALL_SPLITS,
            names=sorted(settings.observables),
        ),
    output:
        table=paths.get_observables("{sample}"),
    log:
        paths.get_log("observables/{sample}"),
    conda:
        ENVIRONMENT
    resources:
        **policy.request_cpu(lambda w, _: costs.estimate_observables(w.sample)),
    script:
        "../scripts/samples.py"


rule write_arrays:
    input:
        store=paths.get_store("{sample}"),
        fingerprint=declare_fingerprint("arrays/{sample}", stages.SAMPLES),
    output:
        arrays=f"{paths.root}/arrays/{{sample}}.npz",
    log:
        paths.get_log("arrays/{sample}"),
    conda:
        ENVIRONMENT
    resources:
        **request_streaming(memory_fraction=6),
    script:
        "../scripts/samples.py"
