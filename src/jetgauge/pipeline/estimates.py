"""A study's cost by stage, from the jobs that Snakemake's dry run lists."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from jetgauge.config.schema import Config
from jetgauge.pipeline.costs import START_SECONDS, estimate_streaming
from jetgauge.pipeline.sizes import StudySizes
from jetgauge.studies.limit.plan import LimitPlan
from jetgauge.studies.plan import Plan
from jetgauge.studies.sources import Sources

_JOB = re.compile(r"(?m)^(?:local)?rule (\w+):\n((?:    .*\n)+)")
_FIELD = re.compile(r"(?m)^    (\w+): (.*)$")
# A local job has no resources. It holds its inputs in memory, and resamples or draws them.
LOCAL_MEMORY_FACTOR, LOCAL_SECONDS_PER_MB = 3, 0.2
HEADINGS = {
    "core_hours": "core-hours",
    "gpu_hours": "GPU-hours",
    "requested_hours": "requested hours",
    "memory_gb": "memory (GB)",
    "disk_gb": "disk (GB)",
}


def tabulate_jobs(dry_run_output: str, config: Config) -> pd.DataFrame:
    """A row for each job: its rule, stage, outputs, `requested_gb` of memory, and the HEADINGS."""
    plan = Plan(config)
    sizes = StudySizes(plan, Sources(plan), LimitPlan(plan, config.limit) if config.limit else None)
    columns = ["rule", "stage", "outputs", "requested_gb", *HEADINGS]
    return pd.DataFrame(_iterate_jobs(dry_run_output, sizes), columns=columns)


def _iterate_jobs(dry_run_output: str, sizes: StudySizes) -> Iterator[dict[str, Any]]:
    for rule, text in _JOB.findall(dry_run_output):
        fields = {name: values.split(", ") for name, values in _FIELD.findall(text)}
        if "log" not in fields:  # a target, which only collects results
            continue
        resources = dict(item.partition("=")[::2] for item in fields.get("resources", ()))
        stage = Path(fields["log"][0]).parts[3].removesuffix(".log")
        if "expected_seconds" in resources:
            seconds, mem_mb = (float(resources[f"expected_{x}"]) for x in ("seconds", "mem_mb"))
            request = {"requested_hours": int(resources["runtime"]) / 60}
            request["requested_gb"] = int(resources["mem_mb"]) / 1000
        else:
            input_mb = sum(map(sizes.estimate_file_mb, fields.get("input", ())))
            cost = estimate_streaming(input_mb, LOCAL_MEMORY_FACTOR)
            seconds, mem_mb, request = cost.seconds, cost.mem_mb, {}
            seconds += LOCAL_SECONDS_PER_MB * input_mb + START_SECONDS * (stage == "figures")
        yield request | {
            "rule": rule,
            "stage": stage,
            "outputs": fields["output"],
            "gpu_hours" if "uses_gpu" in resources else "core_hours": seconds / 3600,
            "memory_gb": mem_mb / 1000,
            "disk_gb": sum(map(sizes.estimate_file_mb, fields["output"])) / 1000,
        }


def summarize_stages(jobs: pd.DataFrame) -> pd.DataFrame:
    """A row for each stage and one for all. Memory is that of the largest job."""
    aggregations = {name: (name, "max" if name == "memory_gb" else "sum") for name in HEADINGS}
    groups = pd.concat([jobs, jobs.assign(stage="total")]).groupby("stage", sort=False)
    return groups.agg(jobs=("rule", "size"), **aggregations)


def format_stages(jobs: pd.DataFrame) -> str:
    def format_number(value: float) -> str:
        if 0 < value < 1e-3:
            return "<0.001"
        return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"

    table = summarize_stages(jobs).rename_axis(None).rename(columns=HEADINGS)
    return table.to_string(float_format=format_number, col_space=8)
