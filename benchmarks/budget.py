"""Time and memory of a budget from a column of scores, from four Parquet files to the report.

python benchmarks/budget.py --jet-counts 200000 2000000 --cores 2
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from commands import measure_command

JET_COLUMNS = {name: name for name in ("label", "pt", "mass", "event_number", "score")}
GROUPS = {"scale": [["up", "down"]], "generator": ["other"]}


def write_study(directory: Path, jet_count: int) -> None:
    """The nominal sample, two variations of its jets, and one independent sample."""
    samples = {}
    for name, seed, scale, separation in (
        ("nominal", 0, 1.0, 2.0),
        ("up", 0, 1.02, 2.05),
        ("down", 0, 0.98, 1.95),
        ("other", 1, 1.0, 1.8),
    ):
        rng = np.random.default_rng(seed)
        label = rng.integers(2, size=jet_count)
        pt = scale * (300 + rng.exponential(150 + 50 * label))
        columns = {"label": label, "pt": pt, "mass": pt * rng.beta(2 + label, 12)}
        columns["score"] = rng.normal(separation * label) + 3 * columns["mass"] / pt + pt / 1000
        columns["event_number"] = np.arange(jet_count) // 2
        pd.DataFrame(columns).to_parquet(directory / f"{name}.parquet")
        samples[name] = {"files": f"{name}.parquet", "column_mapping": {"jets": JET_COLUMNS}}
    config = {
        "name": "budget",
        "samples": samples,
        "taggers": ["column"],
        "tagger_options": {"column": {"score_column": "score"}},
        "uncertainties": {"nominal_sample": "nominal", "groups": GROUPS},
    }
    (directory / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--jet-counts", type=int, nargs="+", default=[200_000, 1_000_000, 2_000_000]
    )
    parser.add_argument("--cores", type=int, default=2)
    arguments = parser.parse_args()
    for jet_count in arguments.jet_counts:
        with tempfile.TemporaryDirectory() as directory:
            write_study(Path(directory), jet_count)
            values = measure_command(
                Path(directory),
                "run",
                "--configfile",
                "study.yaml",
                "--cores",
                str(arguments.cores),
            )
        print(
            f"{jet_count:,} jets a sample:", *(f"{k} {v:.1f}" for k, v in values.items()), sep="  "
        )


if __name__ == "__main__":
    main()
