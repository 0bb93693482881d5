"""Compare `jetgauge estimate` with what the jobs of a finished study used.

Run it in the directory that holds results/, with the study's config and targets:

    python benchmarks/estimate.py --configfile config/config.yaml
"""

import argparse
from pathlib import Path

import pandas as pd

from jetgauge.cli.workflow import estimate_jobs
from jetgauge.pipeline.provenance import read_record


def measure_disk_gb(path):
    return sum(x.lstat().st_size for x in (path, *path.rglob("*")) if x.is_file()) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configfile", type=Path)
    parser.add_argument("--by", choices=("stage", "rule"), default="stage")
    parser.add_argument("targets", nargs="*")
    args = parser.parse_args()
    jobs = estimate_jobs(args.configfile, args.targets)
    jobs = jobs[jobs["stage"] != "downloads"]  # They have no record.
    records = [read_record(outputs[0]) or {} for outputs in jobs["outputs"]]
    usage = pd.DataFrame(records, jobs.index).reindex(
        columns=["cpu_seconds", "peak_mem_mb", "seconds"]
    )
    if missing_count := usage["cpu_seconds"].isna().sum():
        raise SystemExit(f"{missing_count} of {len(jobs)} jobs have no record of their CPU time")
    jobs = jobs.assign(
        measured_hours=usage["cpu_seconds"] / 3600,
        measured_gb=usage["peak_mem_mb"] / 1000,
        measured_disk_gb=[
            sum(measure_disk_gb(Path(x)) for x in paths) for paths in jobs["outputs"]
        ],
        memory_used=usage["peak_mem_mb"] / 1000 / jobs["requested_gb"],
        time_used=usage[["cpu_seconds", "seconds"]].max(axis=1) / 3600 / jobs["requested_hours"],
    )
    sums = ["core_hours", "measured_hours", "disk_gb", "measured_disk_gb"]
    maxima = ["memory_gb", "measured_gb", "memory_used", "time_used"]
    groups = pd.concat([jobs, jobs.assign(**{args.by: "total"})]).groupby(args.by, sort=False)
    table = groups[sums].sum().join(groups[maxima].max())
    print(table.to_string(float_format="{:.3g}".format, na_rep=""))

    total, root = table.loc["total"], Path(*Path(jobs["outputs"].iloc[0][0]).parts[:2])
    print(f"{len(jobs)} jobs; memory_used and time_used are the largest fractions of a request")
    print(f"core-hours, estimated / measured: {total['core_hours'] / total['measured_hours']:.2f}")
    print(f"disk, estimated / all of {root}: {total['disk_gb'] / measure_disk_gb(root):.2f}")
    print(f"jobs above their request: {(jobs[['memory_used', 'time_used']] > 1).any(axis=1).sum()}")


if __name__ == "__main__":
    main()
