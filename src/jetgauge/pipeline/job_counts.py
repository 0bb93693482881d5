"""The limits on a study's size, beyond which Snakemake would plan for many minutes."""

from jetgauge.io.errors import JetgaugeError
from jetgauge.studies.interpolation.plan import InterpolationPlan
from jetgauge.studies.limit.plan import LimitPlan
from jetgauge.studies.sources import Sources

MAX_JOBS, MAX_SCORE_FILES = 20_000, 20_000


def check_job_count(
    interpolation: InterpolationPlan, sources: Sources, limit: LimitPlan | None
) -> None:
    """Count the default run's trainings, scorings and shards, without listing them."""
    plan = interpolation.plan
    designs = len(plan.singles) + len(plan.smaller) + len(interpolation.default_designs)
    models = len(plan.taggers) * designs * plan.config.seeds
    sizes = [plan.tagger_configs[name].training.ensemble_size for name in plan.ensemble_taggers]
    shards = sum(
        sources.samples[name].shard_count * len(request.channels)
        for name, request in sources.requests.items()
    )
    limit_models = 0
    if limit:
        shards += sum(len(limit.list_shards(name)) for name in limit.synthetic_samples)
        limit_models = (len(limit.settings.taggers) + len(limit.runs)) * len(limit.seeds)
    job_count = 2 * models + (sum(sizes) + 2 * len(sizes)) * len(plan.samples)
    job_count += shards + limit_models
    file_count = (models + len(sizes) * len(plan.samples)) * len(plan.samples)
    for count, maximum, subject in (
        (job_count, MAX_JOBS, "jobs"),
        (file_count, MAX_SCORE_FILES, "score files"),
    ):
        if count > maximum:
            raise JetgaugeError(
                f"the study has about {count:,} {subject}, and the limit is {maximum:,}. It has "
                f"{len(plan.taggers)} taggers, {len(plan.samples)} samples, {plan.config.seeds} "
                f"seeds and {shards:,} shards; reduce them, or divide the study"
            )
