"""The coverage of the 68% intervals of AUC and rejection, as a Markdown table."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from score_toys import GaussianScores, measure_coverage

from jetgauge.evaluation.summary import compute_discrimination

TOYS = {
    "1": GaussianScores("unit", 3000, 1.8),
    "log-normal, σ = 1": GaussianScores("lognormal", 3000, 1.8, 1),
    "log-normal, σ = 1.5": GaussianScores("lognormal", 3000, 1.4, 1.5),
    "log-normal, σ = 2.5": GaussianScores("lognormal", 3000, 1.4, 2.5),
    "log-normal, σ = 1, correlation 0.4 with the score": GaussianScores(
        "lognormal", 3000, 1.8, 1, 0.4
    ),
    "25% negative": GaussianScores("negative", 3000, 1.8, 0.25),
    "pT^-4.5": GaussianScores("falling_pt", 3000, 1.8, 4.5),
    "pT^-6, separation rising with pT": GaussianScores("falling_pt", 3000, 1.4, 6, 0.3),
    "pT^-6": GaussianScores("falling_pt", 500, 1.8, 6),
    "Pareto, index 1.5": GaussianScores("pareto", 3000, 1.8, 1.5),
    "1, nearly separated": GaussianScores("unit", 500, 5),
    "1, tiny sample": GaussianScores("unit", 6, 1.8),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy-count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=11)
    args = parser.parse_args()
    print("| weights | jets per class | true AUC | `auc` | `rej50` | `rej30` |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, toy in TOYS.items():
        coverage = measure_coverage(toy, compute_discrimination, args.toy_count, args.seed)
        cells = [name, f"{toy.size:,}", f"{toy.compute_truth()['auc']:.4f}"]
        cells += [f"{fraction:.0%}" for fraction in coverage.values()]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
