"""Validation of a config's samples, and a workflow run on event files."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml
from raw_inputs import REPOSITORY, compute_momentum, create_padded_jets, format_hepmc3, run_workflow
from sklearn.metrics import roc_auc_score

from jetgauge.config.schema import parse_config
from jetgauge.io.columns import read_columns
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.inputs import Cuts
from jetgauge.jets.readers import read_jets
from jetgauge.jets.splits import SPLITS, select_split
from jetgauge.settings import Splits
from jetgauge.studies.plan import Plan
from jetgauge.studies.samples import compute_observables, store_files
from jetgauge.studies.sources import Sources, compute_required_jets

PYTHIA = {"generator": "pythia", "jets": 1000}


def parse_sample_config(sample, **config):
    return parse_config({"name": "test", "samples": {"a": sample}} | config)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({}, "give either"),
        (PYTHIA | {"bundled": "pythia"}, "give either"),
        ({"generator": "pythia"}, "jets is required"),
        ({"signal": [], "background": __file__}, "samples.a.signal"),
        ({"files": __file__, "cuts": {"radius": 1}}, "cuts does not go with files"),
        ({"dataset": "qg"}, "dataset must be one of qg_pythia"),
        ({"dataset": "top", "mirror": "nowhere"}, "'nowhere' is neither a"),
        (PYTHIA | {"generator": "Pythia8"}, "generator must be one of pythia, herwig, sherpa"),
        (PYTHIA | {"generator": "herwig", "process": "top_qcd"}, "needs the generator pythia"),
        (PYTHIA | {"cuts": {"pt": [550, 500]}}, "pt must be a minimum and a larger maximum"),
        (PYTHIA | {"cuts": {"R": 1}}, "samples.a.cuts.R: unknown key"),
        (PYTHIA | {"cuts": {"pt": [0, 50]}}, "hard parton would start at 0"),
        (PYTHIA | {"settings": "Random:seed = 1"}, "use the key"),
        (PYTHIA | {"pdf": "a\nb"}, "pdf must be the name of a set"),
        (PYTHIA | {"jets": 20_000_000}, "raise shard_jets"),
    ],
)
def test_invalid_sample_is_rejected_with_the_cause(sample, message):
    with pytest.raises(JetgaugeError, match=re.escape(message)):
        parse_sample_config(sample)


def test_unset_cuts_default_to_those_of_the_process():
    config = parse_sample_config(PYTHIA | {"process": "top_qcd", "cuts": {"pt": [600, 700]}})
    request = config.samples["a"].request
    assert request.jet_cuts == Cuts(0.8, (600, 700), 2, 2) and request.parton_pt == 390


@pytest.mark.parametrize("name", ["generators", "top"])
def test_example_config_has_a_generator_request_for_each_sample(name):
    config = parse_config(yaml.safe_load((REPOSITORY / f"config/{name}.yaml").read_text()))
    assert list(Sources(Plan(config)).requests) == list(config.samples)


def test_required_jet_count_fills_every_split():
    sizes = {"train": 4000, "validation": 1000, "test": 1000}
    jet_count = compute_required_jets(Splits(**sizes))
    with pytest.raises(JetgaugeError, match=f"5998 jets are too few; the splits need {jet_count}"):
        Sources(Plan(parse_sample_config(PYTHIA | {"jets": 5998}, splits=sizes)))
    ids = np.random.default_rng(0).integers(2**63, size=jet_count, dtype=np.uint64)
    for seed in range(50):
        for name in SPLITS:
            jet_mask = select_split(ids, np.arange(jet_count) % 2, Splits(seed, **sizes), name)
            assert jet_mask.sum() == sizes[name]


def test_sample_with_one_class_or_too_few_jets_is_rejected(tmp_path):
    polar, _, label = create_padded_jets()
    path, store = str(tmp_path / "a.npz"), str(tmp_path / "a.h5")
    np.savez(path, X=polar, y=np.ones_like(label))
    with pytest.raises(JetgaugeError, match=f"^{path}: every jet has label 1"):
        store_files([path], store, 0)
    assert len(list(tmp_path.iterdir())) == 1
    np.savez(path, X=polar, y=label)
    store_files([path], store, 0)
    with pytest.raises(JetgaugeError, match=f"^{store}: the train split needs 100 jets of both"):
        compute_observables(store, str(tmp_path / "table.h5"), "a", Splits(train=100))


def write_events(path, event_count, seed, multiplicity_range, weights):
    rng = np.random.default_rng(seed)
    events = []
    for multiplicity in rng.integers(*multiplicity_range, event_count):
        pt = 300 * rng.dirichlet(np.ones(multiplicity))
        rapidity, phi = rng.normal(1, 0.04, (2, multiplicity))
        events.append([(*vector, 211) for vector in compute_momentum(pt, rapidity, phi)])
    path.write_text(
        format_hepmc3(events, names=["Weight"], weights=[[weight] for weight in weights])
    )


@pytest.mark.slow
def test_event_weights_propagate_from_paths_with_special_characters(tmp_path):
    """They reach the jet store, the table of observables, the loss and the metrics."""
    directory = tmp_path / "my {sample} [1]"
    directory.mkdir()
    weights = np.random.default_rng(0).uniform(0.1, 5, (2, 150)).round(3)
    for name, event_weights in (("flat", np.ones_like(weights)), ("weighted", weights)):
        write_events(directory / f"{name} q", 150, 0, (2, 9), event_weights[0])
        write_events(directory / f"{name} g", 150, 1, (5, 12), event_weights[1])
    samples = {
        name: {
            "signal": str(directory / f"{name} q"),
            "background": str(directory / f"{name} g"),
            "cuts": {"pt": [200, 400]},
        }
        for name in ("flat", "weighted")
    }
    config = {
        "samples": samples,
        "seeds": 1,
        "training": {"epochs": 1, "ensemble_size": 1},
        "prediction": {"draws": 2},
    }
    root = tmp_path / "results/test"
    targets = ["results/test/tables/performance.csv", "results/test/observables/weighted.h5"]
    run_workflow(tmp_path, config, "--", *targets, "results/test/tables/samples.csv")

    jets = read_jets(root / "jets/weighted.h5")
    np.testing.assert_array_equal(
        [jets.weight, jets.label], [weights.ravel(), np.repeat([1, 0], 150)]
    )
    weight_by_id = dict(zip(jets.id, jets.weight, strict=True))
    table, _ = read_columns(root / "observables/weighted.h5", "observables")
    assert table["weight"].tolist() == [weight_by_id[jet_id] for jet_id in table["id"]]
    scores = {
        name: read_columns(root / f"scores/bpn_lite/{name}/seed0/weighted.test.h5", "scores")[0]
        for name in samples
    }
    assert not np.allclose(scores["flat"]["mu"], scores["weighted"]["mu"], rtol=1e-6)
    columns = scores["weighted"]
    test_weights = [weight_by_id[jet_id] for jet_id in columns["id"]]
    auc = roc_auc_score(columns["label"], columns["mu"][0], sample_weight=test_weights)
    performance = pd.read_csv(root / "tables/performance.csv").set_index(["train", "test"])
    assert performance.loc[("weighted", "weighted"), "auc"] == pytest.approx(auc)

    assert pd.read_csv(root / "tables/samples.csv")["matched_jets"].tolist() == [0, 300]

    write_events(directory / "weighted q", 140, 2, (2, 9), np.ones(140))
    output = run_workflow(tmp_path, config, "--dry-run", "--", "jets")
    assert "sample=weighted" in output and "sample=flat" not in output
