"""Jobs that read files into jet stores, and compute their observables."""

from jetgauge.pipeline.jobs import open_job

with open_job(snakemake) as run:
    from jetgauge.studies import samples

    functions = {
        "download_file": samples.download_dataset_file,
        "store_files": samples.store_files,
        "derive_sample": samples.derive_sample,
        "compute_observables": samples.compute_observables,
        "write_arrays": samples.write_arrays,
    }
    run(functions[snakemake.rule])
