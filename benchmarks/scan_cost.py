"""The processor time of one scan of r, by the joint model and by the resilience paper's methods.

It runs the workflow's own job functions in one process, for one seed. The scan has the paper's 11
values of r from Herwig to Pythia, scored on the test jets of the three bundled samples. The second
comparison adds the scans onward to Sherpa (Eq. 13), which a joint model of three samples gives.
"""

import argparse
import tempfile
import time
from collections import Counter
from contextlib import chdir, contextmanager
from dataclasses import replace

import jetgauge
from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.settings import Reweighting, Splits
from jetgauge.studies.interpolation import reweighters
from jetgauge.studies.interpolation.methods import conditional, joint, mixed
from jetgauge.studies.scoring import ScoreTask, score_samples
from jetgauge.studies.training import TrainingSpec
from jetgauge.studies.uncertainty.methods import single

SAMPLES, GRID = ("herwig", "pythia", "sherpa"), [step / 10 for step in range(11)]
PAIR = InterpolationPath("herwig", ("pythia",))
HARDWARE = jetgauge.Hardware("cpu", threads=1)
seconds = Counter()


@contextmanager
def measure_time(step):
    start = time.process_time()
    yield
    seconds[step] += time.process_time() - start


def list_stores(path):
    return [f"{name}.h5" for name in path.samples]


def score_model(spec, step, points):
    task = ScoreTask({"split": "test", "points": points}, spec.splits)
    stores, prediction = [f"{x}.h5" for x in SAMPLES], jetgauge.Prediction(spec.training.kept_draws)
    with measure_time((step, "scoring")):
        files = ["model.pt"] * 3, stores, ["scores.h5"] * 3, [task] * 3
        score_samples(*files, spec.tagger, prediction, HARDWARE)


def run_joint(spec, step, path, points):
    with measure_time((step, "training")):
        joint.train_model(list_stores(path), "model.pt", "curves.csv", spec, path.name, ["pt"])
    score_model(spec, step, points)


def run_mixed(spec):
    for r in GRID:
        with measure_time(("paper, pair", "training")):
            if r in (0, 1):
                single.train_model(f"{PAIR.samples[int(r)]}.h5", "model.pt", "curves.csv", spec)
            else:
                mixed.train_model(list_stores(PAIR), "model.pt", "curves.csv", spec, r)
        score_model(spec, "paper, pair", [{}])


def run_conditional(spec, step, path, finished_links):
    files = []
    for link in path.links:
        for label in (0, 1):
            files.append(f"{link.name}.{label}.h5")
            if link not in finished_links:
                job = reweighters.Link(link.name, label, None), spec
                with measure_time((step, "reweighters")):
                    folds = ["fold0.pt", "fold1.pt"]
                    reweighters.learn_weights(
                        list_stores(link), files[-1], folds, *job, Reweighting()
                    )
                    reweighters.run_closure_test(list_stores(link), files[-1], "closure.csv", *job)
        finished_links.add(link)
    with measure_time((step, "training")):
        conditional.train_model(
            f"{path.source}.h5", files, "model.pt", "curves.csv", spec, path.name
        )
    score_model(spec, step, [{"r": r} for r in GRID])


def compare_methods(spec):
    for name in SAMPLES:
        jetgauge.convert([jetgauge.bundled(name)], f"{name}.h5")
    run_joint(replace(spec, training=replace(spec.training, epochs=1)), "warm-up", PAIR, [{"r": 0}])
    seconds.clear()
    run_joint(spec, "joint, pair", PAIR, [{"r": r} for r in GRID])
    points = [{"pythia": r, "sherpa": 0} for r in GRID]
    points += [{"pythia": x * (1 - r), "sherpa": r} for x in (0, 0.5, 1) for r in GRID]
    run_joint(spec, "joint, three samples", InterpolationPath(SAMPLES[0], SAMPLES[1:]), points)
    run_mixed(spec)
    run_conditional(spec, "paper, pair", PAIR, links := set())
    for start in (0, 0.5, 1):
        run_conditional(spec, "paper, onward", PAIR.extend_to(start, "sherpa"), links)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jets", type=int, default=7200, help="training jets of each sample")
    parser.add_argument("--tagger", default="bpn_lite")
    args = parser.parse_args()
    # The paper's ratios of training to test jets, and of epochs to draws.
    splits = Splits(train=args.jets, validation=args.jets // 8 * 2, test=args.jets // 8 * 2)
    training = jetgauge.Training(epochs=10, kept_draws=8, ensemble_size=1)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        compare_methods(TrainingSpec(args.tagger, 0, splits, training, HARDWARE))
    totals = Counter()
    for (step, part), value in seconds.items():
        totals[step] += value
        print(f"{step}, {part}: {value:.1f} core-seconds")
    print(f"pair: joint / paper = {totals['joint, pair'] / totals['paper, pair']:.3f}")
    paper_total = totals["paper, pair"] + totals["paper, onward"]
    print(f"with Eq. 13: joint / paper = {totals['joint, three samples'] / paper_total:.3f}")


if __name__ == "__main__":
    main()
