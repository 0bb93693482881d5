"""The `resources` of a rule: memory and time that grow on a retry, and a GPU where there is one.

A profile's `default-resources` reach every rule. So each rule states all keys that concern GPUs,
with the profile's value if its job takes a GPU, and None if not.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import humanfriendly

from jetgauge.io.errors import JetgaugeError
from jetgauge.pipeline.costs import Cost
from jetgauge.pipeline.gpus import list_local_gpus

type CostFunction = Callable[..., Cost]  # of `wildcards` and `input`
type Resources = dict[str, Callable[..., Any]]

GPU_KEYS = ("gpu", "gres", "gpu_model", "slurm_partition", "uses_gpu", "gpu_jobs", "gpu_slots")
# The margins of a request allow for slower nodes, larger jets, and compiling the kernels.
RUNTIME_FACTOR, RUNTIME_MARGIN_MINUTES = 3, 10
MEMORY_FACTOR, MEMORY_MARGIN_MB = 1.5, 1_000
CUDA_MB = 2_000  # of the host's memory


def parse_limit(key: str, value: float | str) -> int:
    """`max_runtime` in minutes or `max_mem_mb` in MB, from a number or a string with a unit."""
    try:
        if not isinstance(value, str) or value.isdigit():
            return math.ceil(float(value))
        if key == "max_runtime":
            return math.ceil(humanfriendly.parse_timespan(value) / 60)
        return math.ceil(humanfriendly.parse_size(value) / 10**6)
    except humanfriendly.InvalidTimespan, humanfriendly.InvalidSize:
        example = "24h" if key == "max_runtime" else "128GB"
        raise JetgaugeError(
            f"{key} must be a number, or have a unit as in {example!r}, not {value!r}"
        ) from None


class ResourcePolicy:
    def __init__(self, workflow: Any, device: str) -> None:
        """`workflow` is Snakemake's object of that name, and `device` the config's."""
        self.workflow, self.device = workflow, device
        self.settings = workflow.resource_settings

    @cached_property
    def local_gpu_count(self) -> int:
        """If `device` is cuda and no GPU is listed, a job asks for one and reports the cause."""
        return 0 if self.device == "cpu" else len(list_local_gpus()) or int(self.device == "cuda")

    @cached_property
    def slot_count(self) -> int:
        """How many jobs share the local GPUs: `--resources gpu_jobs`, or one for each GPU."""
        limits = self.settings.resources
        return limits["gpu_jobs"].value if "gpu_jobs" in limits else self.local_gpu_count

    def request_cpu(self, cost: Cost | CostFunction) -> Resources:
        return self._build_resources(cost, can_use_gpu=False)

    def request_gpu(self, cost: Cost | CostFunction) -> Resources:
        """For a job that runs a network. It falls back to the CPU only where no GPU is listed."""
        return self._build_resources(cost, can_use_gpu=self.device != "cpu")

    def _get_setting(self, key: str, wildcards: Any, context: dict[str, Any]) -> Any:
        """The user's value, from `--set-resources` or else from `default-resources`."""
        for values in (
            self.settings.overwrite_resources.get(context["rulename"], {}),
            self.settings.default_resources or {},
        ):
            if key in values:
                return values[key].evaluate(wildcards, **context).value
        return None

    def _choose_gpu(self, can_use_gpu: bool, get_setting: Callable[[str], Any]) -> dict[str, Any]:
        has_cluster_profile = get_setting("use_gpus") is not None  # which a dry run has too
        if not (self.workflow.non_local_exec or self.workflow.remote_exec or has_cluster_profile):
            uses_gpu = can_use_gpu and self.local_gpu_count > 0 and get_setting("gpu") != 0
            local = {"gpu": 1, "uses_gpu": 1, "gpu_jobs": 1, "gpu_slots": self.slot_count}
            return local if uses_gpu else {}
        gres, partition = get_setting("gres"), get_setting("slurm_partition")
        has_gpu_gres = bool(gres) and gres.partition(":")[0] == "gpu"
        if not can_use_gpu or 0 in (get_setting("use_gpus"), get_setting("gpu")):
            return {"gres": None if has_gpu_gres else gres, "slurm_partition": partition}
        chosen = {"gres": gres, "slurm_partition": get_setting("gpu_partition") or partition}
        if not has_gpu_gres:  # SLURM's plugin turns these two keys into --gpus.
            chosen |= {"gpu": 1, "gpu_model": get_setting("gpu_model")}
        return chosen | {"uses_gpu": 1}

    def _build_resources(self, cost: Cost | CostFunction, can_use_gpu: bool) -> Resources:
        def compute_resources(wildcards: Any, context: dict[str, Any]) -> dict[str, Any]:
            def get_setting(key: str) -> Any:
                return self._get_setting(key, wildcards, context)

            resources = self._choose_gpu(can_use_gpu, get_setting)
            expected = cost(wildcards, context["input"]) if callable(cost) else cost
            seconds, mem_mb = expected.seconds, expected.mem_mb
            if "uses_gpu" in resources:
                seconds, mem_mb = expected.gpu_seconds or seconds, mem_mb + CUDA_MB
            first_attempt = {
                "mem_mb": MEMORY_FACTOR * mem_mb + MEMORY_MARGIN_MB,
                "runtime": RUNTIME_FACTOR * seconds / 60 + RUNTIME_MARGIN_MINUTES,
            }
            for key, value in first_attempt.items():
                resources[key] = round(value) * context["attempt"]
                if limit := get_setting(f"max_{key}"):
                    resources[key] = min(resources[key], parse_limit(f"max_{key}", limit))
            return resources | {
                "expected_seconds": round(seconds),
                "expected_mem_mb": round(mem_mb),
            }

        latest: dict[Any, dict[str, Any]] = {}  # Snakemake asks for a job's keys one by one.

        def get_value(key: str, wildcards: Any, context: dict[str, Any]) -> Any:
            job = (context["rulename"], tuple(wildcards), context["attempt"])
            if (resources := latest.get(job)) is None:
                latest.clear()
                resources = latest[job] = compute_resources(wildcards, context)
            return resources.get(key)

        def build_function(key: str) -> Callable[..., Any]:
            return lambda wildcards, **context: get_value(key, wildcards, context)

        keys = ("mem_mb", "runtime", "expected_seconds", "expected_mem_mb", *GPU_KEYS)
        return {key: build_function(key) for key in keys}
