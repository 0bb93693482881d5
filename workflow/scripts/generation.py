"""Jobs that run event generators."""

from jetgauge.pipeline.jobs import open_job

with open_job(snakemake) as run:
    from jetgauge.studies import generation

    functions = {
        "prepare_generator": generation.prepare_generator,
        "generate_shard": generation.generate_shard,
        "simulate_detector": generation.simulate_detector,
        "store_shards": generation.store_shards,
    }
    run(functions[snakemake.rule])
