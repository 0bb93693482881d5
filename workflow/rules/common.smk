import re
import sys
from dataclasses import asdict
from itertools import product

from jetgauge.config.interpolation_paths import MIXTURES, InterpolationPath
from jetgauge.config.schema import parse_config
from jetgauge.pipeline import stages
from jetgauge.pipeline.costs import Cost, CostModel, estimate_streaming
from jetgauge.pipeline.job_counts import check_job_count
from jetgauge.pipeline.resources import ResourcePolicy
from jetgauge.pipeline.runs import WorkflowRun, exit_on_error
from jetgauge.pipeline.sizes import StudySizes
from jetgauge.pipeline.user_files import reject_inputs_among_outputs
from jetgauge.studies.interpolation.plan import InterpolationPlan
from jetgauge.studies.limit.plan import LimitPlan
from jetgauge.studies.plan import Design, Plan
from jetgauge.studies.sources import Sources

with exit_on_error():
    settings = parse_config(config, workflow.configfiles)
    plan = Plan(settings)
    sources = Sources(plan)
    interpolation = InterpolationPlan(plan)
    limit = LimitPlan(plan, settings.limit) if settings.limit else None
    check_job_count(interpolation, sources, limit)

paths = plan.paths
sizes = StudySizes(plan, sources, limit)
costs = CostModel(sizes)
declare_fingerprint = WorkflowRun(workflow, config, paths.root).declare_fingerprint
policy = ResourcePolicy(workflow, settings.hardware.device)
if policy.slot_count:
    workflow.register_resource("gpu_jobs", policy.slot_count)

ENVIRONMENT = "../../envs/python.yaml"
# One thread a job keeps every core busy, and is the fastest way through many trainings.
THREADS = settings.hardware.threads or 1
CALIBRATION = settings.interpolation.calibration
ALL_SPLITS = plan.get_splits("train", "validation", "test")
MODEL = "models/{tagger}/{design}/seed{seed}"
CHECKPOINT_MARKER = f"{paths.root}/checkpoints/{{tagger}}.checked"
DEFAULT_TABLES = []  # The rule files add to it.


def match_any(names):
    return "|".join(map(re.escape, names)) or "(?!)"


def match_designs(designs):
    return match_any(design.directory for design in designs)


def require_keys(is_present, keys):
    """An input function that stops a target whose keys are missing from the config."""

    def check_keys(_):
        if not is_present:
            sys.exit(f"jetgauge: this target needs, under interpolation in the config: {keys}")
        return []

    return check_keys


def request_streaming(memory_fraction):
    return policy.request_cpu(
        lambda _, input: estimate_streaming(
            sum(map(sizes.estimate_file_mb, input)), memory_fraction
        )
    )


def get_spec(wildcards):
    return plan.get_spec(wildcards.tagger, wildcards.seed)


def get_network(wildcards):
    return plan.tagger_configs[wildcards.tagger].network


def get_design(wildcards):
    return plan.designs[wildcards.design]


def list_design_stores(wildcards):
    return interpolation.list_stores(get_design(wildcards).train)


def list_pretraining_inputs(tagger, seed):
    """The model that a tagger is fine-tuned from, or the leak check of the user's checkpoint."""
    if plan.list_checkpoints(tagger):
        return [CHECKPOINT_MARKER.format(tagger=tagger)]
    return plan.list_pretrained_models(tagger, seed)


def list_pretrained_models(wildcards):
    return list_pretraining_inputs(wildcards.tagger, wildcards.seed)


wildcard_constraints:
    sample=match_any(plan.stored_samples),
    tagger=match_any(plan.trained_taggers),
    seed=r"0|[1-9]\d*",
    split="validation|test",
    label="0|1",
