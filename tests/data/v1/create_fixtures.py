"""Write the files in this directory. It runs only with jetgauge 0.1.0 (commit 5a968ca).

    PYTHONPATH=OLD_CLONE/src:OLD_CLONE/examples/own_tagger python create_fixtures.py

Use that commit's envs/requirements.txt on Python 3.11. The files are a record of that release, so
never regenerate them to make a test pass.
"""

import json
import lzma
import shutil
import tempfile
from contextlib import chdir
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

import jetgauge
from jetgauge.columns import read_columns
from jetgauge.jets.container import JET_FIELDS, PARTICLE_FIELDS
from jetgauge.jets.inputs import Input
from jetgauge.jets.splits import SPLITS, read_split
from jetgauge.jets.store import read_provenance, write_store
from jetgauge.metrics.tilting import Tilt
from jetgauge.settings import Fractions, Hardware, Prediction, Splits, Surrogate
from jetgauge.study import models, surrogates, views, weak
from jetgauge.tables.likelihoods import Likelihoods
from jetgauge.tables.scores import read_scores
from jetgauge.training.conditional import ConditionalClassification
from jetgauge.training.generative import load_surrogate

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
HARDWARE = Hardware("cpu", "fp32", threads=1)
SPLIT_SETTINGS = Splits(seed=3, shares=(2, 1, 1))
DRAW_COUNT = 4
PARTICLENET = {"neighbours": 4, "blocks": [[8, 8], [16, 16]], "dense": 8}
ARCHITECTURES = {  # overrides of the preset `small`
    "bpn_lite": {},
    "particlenet_lite": PARTICLENET,
    "bpn": PARTICLENET,
    "particlenet": PARTICLENET,
    "pfn": {"particle_layers": [8, 8], "jet_layers": [8]},
    "deepsets_attention": {"width": 8, "blocks": 1, "heads": 2, "dense": 8},
    "lorentznet": {"width": 8},
    "pelican": {"width": 8, "aggregated": 4},
    "part": {"embedding": [8, 8], "pair_embedding": [4], "blocks": 1},
    "omnilearn": {"width": 8, "blocks": 1, "interactions": True},
    "lgatr": {"multivectors": 2, "scalars": 4, "blocks": 1},
    "baseline_transformer": {"layers": 1, "width": 8},
    "gated:GatedSum": {"width": 8},
}
arrays, metadata = {}, {}


def create_spec(tagger, architecture):
    training = jetgauge.Training(3, 32, learning_rate=0.01, max_particles=40, kept_draws=DRAW_COUNT)
    architecture = jetgauge.taggers.default_architecture(tagger, "small", architecture)
    return models.Recipe(tagger, 7, SPLIT_SETTINGS, training, HARDWARE, architecture)


def convert_bundled_jets(sample, jet_count, name):
    with np.load(jetgauge.bundled(sample)) as archive:
        np.savez(f"{sample}.npz", **{key: archive[key][:jet_count] for key in archive.files})
    jetgauge.convert([f"{sample}.npz"], name)
    return jetgauge.read_jets(name)


def record_store(name):
    jets = jetgauge.read_jets(f"{name}.h5")
    for field in ("offsets", *PARTICLE_FIELDS, *JET_FIELDS):
        arrays[f"{name}/{field}"] = getattr(jets, field)
    for split in SPLITS:
        arrays[f"{name}/{split}_id"] = read_split(f"{name}.h5", SPLIT_SETTINGS, split).id
    grid = jets.grid and asdict(jets.grid)
    metadata[name] = {"grid": grid, "provenance": read_provenance(f"{name}.h5")}


def record_model(name, tagger, jets, r=None):
    model = jetgauge.load_model(f"{name}.pt", tagger)
    table = jetgauge.predict(model, jets, draws=DRAW_COUNT, r=r, hardware=HARDWARE)
    arrays.update({f"{name}/{column}": values.to_numpy() for column, values in table.items()})
    fields = ("tagger", "architecture", "provenance", "curves", "parameters", "widths_converged")
    metadata[name] = {field: getattr(model, field) for field in fields}
    metadata[name]["fractions"] = model.fractions and asdict(model.fractions)


def write_models(training_jets, jets):
    for tagger, architecture in ARCHITECTURES.items():
        name = "custom" if ":" in tagger else tagger
        spec = create_spec(tagger, architecture)
        models.train_single("training.h5", f"{name}.pt", "curves.csv", spec)
        record_model(name, tagger, jets)

    spec = create_spec("bpn_lite", PARTICLENET)
    log_ratio = (training_jets.counts - training_jets.counts.mean()) / 50
    objective = ConditionalClassification(training_jets, Tilt.towards(log_ratio))
    models.save(spec.train(objective), ["training.h5"], "conditional.pt", "curves.csv")
    record_model("conditional", "bpn_lite", jets, r=0.25)

    fractions = Fractions((0.8, 0.25), (0.03, 0.02))
    weak.draw_mixtures("training.h5", "mixed_jets.h5", fractions, SPLIT_SETTINGS)
    weak.train_weak("mixed_jets.h5", "mixtures.pt", "curves.csv", spec, fractions)
    record_model("mixtures", "bpn_lite", jets)


def write_scores():
    header = {"tagger": "bpn_lite", "method": "conditional", "train": "pythia+herwig", "seed": 7}
    header |= {"test": "sherpa", "split": "test", "points": [{"r": 0.0}, {"r": 0.25}, {"r": 1.0}]}
    settings = (SPLIT_SETTINGS, Prediction(DRAW_COUNT), HARDWARE)
    models.score_sample("conditional.pt", "bpn_lite", "jets.h5", "scores.h5", header, *settings)
    rows = read_scores(["scores.h5"])
    for field in ("id", "label", "weight", "mu", "sigma"):
        arrays[f"scores/{field}"] = np.stack([getattr(row, field) for row in rows])
    fields = ("split", "widths_converged", "parameters", "jets_per_second")
    metadata["scores"] = [row.key | {name: getattr(row, name) for name in fields} for row in rows]


def write_surrogates(jets):
    views.fit_grid("training.h5", "grid.json", SPLIT_SETTINGS, None)
    grid, view = views.read_grid("grid.json"), views.View(SPLIT_SETTINGS, 20)
    for split, rows in zip(SPLITS, (slice(20), slice(20, 30), slice(30, None)), strict=True):
        write_store(f"{split}.h5", [grid.binned(jets[rows], 20)], {})
    jetgauge.convert([Input(f"{split}.h5", split=split) for split in SPLITS], "binned_jets.h5")
    record_store("binned_jets")

    shared = Surrogate(1, 8, 2, max_particles=20, epochs=3, batch_size=32, learning_rate=0.01)
    variants = {"surrogate": shared, "separate_surrogate": replace(shared, classes="separate")}
    for name, settings in variants.items():
        path = f"{name}.pt"
        surrogates.train_surrogate("training.h5", "grid.json", path, view, settings, 7, HARDWARE)
        pair = load_surrogate(path, HARDWARE)
        values = [pair.log_likelihood(jets, label, [1, 5]) for label in (0, 1)]
        arrays[f"{name}/log_likelihood"] = np.stack(values)
        metadata[name] = {"grid": asdict(pair.grid), "settings": asdict(pair.settings)}
        metadata[name]["provenance"] = pair.provenance

    names = {"train": "pythia", "test": "sherpa", "split": "test"}
    paths = ("surrogate.pt", "jets.h5", "likelihoods.h5")
    surrogates.score_likelihoods(*paths, view, [1, 5], names, HARDWARE)
    likelihoods = Likelihoods.read("likelihoods.h5")
    for field in ("id", "label", "weight", "log_likelihood"):
        arrays[f"likelihoods/{field}"] = getattr(likelihoods, field)
    metadata["likelihoods"] = read_columns("likelihoods.h5", "likelihoods")[1]


def main():
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        training_jets = convert_bundled_jets("pythia", 800, "training.h5")
        jets = convert_bundled_jets("sherpa", 40, "jets.h5")
        record_store("jets")
        write_models(training_jets, jets)
        write_scores()
        write_surrogates(jets)
        for path in Path().glob("*.pt"):
            shutil.copy(path, OUTPUT_DIRECTORY)
        # A store is preallocated in chunks of 8,192 rows, so even a small one has 400 kB.
        for name in ("jets", "binned_jets", "scores", "likelihoods"):
            content = lzma.compress(Path(f"{name}.h5").read_bytes())
            (OUTPUT_DIRECTORY / f"{name}.h5.xz").write_bytes(content)
    np.savez_compressed(OUTPUT_DIRECTORY / "expected.npz", **arrays)
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in metadata.items()]
    (OUTPUT_DIRECTORY / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
