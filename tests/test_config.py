"""Validation of the config, its defaults, and the resolution of taggers and designs."""

import re
import subprocess
import sys
import tomllib

import pytest
import yaml
from studies import REPOSITORY

from jetgauge import JetgaugeError
from jetgauge.config.schema import parse_config
from jetgauge.studies.interpolation.plan import InterpolationPlan
from jetgauge.studies.plan import Plan
from jetgauge.taggers import TAGGERS

DEMO = yaml.safe_load((REPOSITORY / "config/config.yaml").read_text())
PAIR = {"pairs": [["herwig", "pythia"]]}


def define_tagger(**options):
    return {"taggers": ["mine"], "tagger_options": {"mine": options}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sedes": 2}, "sedes: unknown key"),
        ({"seeds": 0}, "seeds:"),
        ({"seeds": True}, "seeds:"),
        ({"name": "../up"}, "name:"),
        ({"min_pt": float("nan")}, "min_pt:"),
        ({"taggers": "bnp"}, "taggers: unknown tagger 'bnp'"),
        ({"taggers": "mine:Net"}, "taggers: list a name, and give it this network"),
        ({"preset": "tiny"}, "preset:"),
        ({"leaderboard": {"train": "data"}}, "leaderboard.train: 'data'"),
        ({"tagger_options": {"bpn_lyte": {"preset": "small"}}}, "no tagger has this name"),
        (define_tagger(network="nowhere:Net"), "tagger_options.mine: nowhere:Net: found no module"),
        (define_tagger(network="pfn", architecture={"depth": 2}), "pfn has no setting 'depth'"),
        (define_tagger(network="lgatr", architecture={"blocks": 0}), "blocks cannot be 0"),
        (define_tagger(network="lgatr", architecture={"beams": "no"}), "beams cannot be 'no'"),
        (define_tagger(network="pfn", training={"epoch": 2}), "mine.training.epoch: unknown key"),
        (define_tagger(network="pfn", training={"epochs": 0}), "mine.training: epochs must be"),
        (define_tagger(network="pfn", fine_tune={"file": "nowhere.pt"}), "nowhere.pt"),
        (define_tagger(fine_tune={"tagger": "pfn"}), "needs either file, or tagger and sample"),
        (define_tagger(fine_tune={"tagger": "pfn", "sample": "data"}), "fine_tune.sample: 'data'"),
        (define_tagger(fine_tune={"tagger": "mine", "sample": "herwig"}), "pretrained as itself"),
        (define_tagger(trained_on="pythia"), "needs one of score_column, scores"),
        (
            define_tagger(scores={"pythia": __file__}, trained_on="herwig"),
            "needs a file for herwig",
        ),
        ({"training": {"epochs": "many"}}, "training.epochs:"),
        ({"training": {"learning_rate": 0}}, "training: learning_rate must be above 0"),
        ({"prediction": {"draws": 500}}, "prediction.draws:"),
        ({"splits": {"train": 7801}}, "splits: train must be even"),
        ({"splits": {}}, "splits.train: must be set"),
        ({"hardware": {"device": "gpu"}}, "hardware.device:"),
        ({"samples": {"a;b": {"bundled": "pythia"}}}, "samples.a;b:"),
        ({"samples": {"combined": {"bundled": "pythia"}}}, "reserved"),
        ({"samples": {"a": "nowhere.npz"}}, "nowhere.npz"),
        ({"working_points": {"fixed_on": "data"}}, "working_points.fixed_on: 'data'"),
        ({"working_points": {"pt_bins": [550, 500]}}, "pt_bins"),
        ({"interpolation": {"pairs": [["herwig", "vincia"]]}}, "interpolation.pairs: 'vincia'"),
        ({"interpolation": {"pairs": [["herwig", "herwig"]]}}, "interpolation.pairs.0:"),
        ({"interpolation": {"calibration": "sherpa"}}, "pairs must name"),
        ({"interpolation": PAIR | {"r": [1.5]}}, "interpolation.r.0:"),
        ({"interpolation": PAIR | {"calibration": "pythia"}}, "independent"),
        (
            {
                "interpolation": PAIR
                | {"weak": {"fractions": {"values": [0.2, 0.8], "errors": [0, 0]}}}
            },
            "interpolation.weak.fractions:",
        ),
    ],
)
def test_validation_error_names_the_key(change, message):
    with pytest.raises(JetgaugeError, match=re.escape(message)):
        parse_config(DEMO | change)


def test_duplicate_key_is_rejected(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("name: a\nsamples:\n  x: {bundled: pythia}\n  x: {bundled: herwig}\n")
    with pytest.raises(JetgaugeError, match=r"study\.yaml: line 4 repeats the key x"):
        parse_config(yaml.safe_load(path.read_text()), [path])


def test_defaults_follow_the_paper_and_not_the_demo():
    config = parse_config({"name": "study", "samples": DEMO["samples"]})
    assert (config.seeds, config.training.epochs, config.prediction.draws) == (6, 100, 80)
    assert config.splits.train is None and not config.interpolation.pairs


def test_numeric_strings_from_yaml_and_the_command_line_are_parsed():
    config = parse_config(DEMO | yaml.safe_load("{training: {learning_rate: 1e-3}, seeds: '3'}"))
    assert (config.training.learning_rate, config.seeds) == (0.001, 3)


def test_top_level_keys_override_a_preset_and_tagger_options_override_both():
    tagger_options = {
        "part": {"training": {"batch_size": 64}, "architecture": {"blocks": 3}},
        "tuned": {"fine_tune": {"tagger": "part", "sample": "herwig"}},
    }
    change = {"taggers": ["part", "tuned"], "tagger_options": tagger_options}
    taggers = parse_config(
        DEMO | change | {"training": {"epochs": 100, "batch_size": 8}}
    ).tagger_configs
    part, tuned = taggers["part"].training, taggers["tuned"].training
    assert (part.optimiser, part.epochs, part.batch_size) == ("ranger", 100, 64)
    assert (tuned.batch_size, tuned.learning_rate) == (8, pytest.approx(part.learning_rate / 10))
    assert taggers["tuned"].architecture["blocks"] == 3


def test_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    with pytest.raises(JetgaugeError, match="pelican needs pelican-lite; run: pip install 'peli"):
        parse_config(DEMO | {"taggers": ["pfn", "pelican"]})


def test_extras_match_the_taggers_requirements():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for name, entry in TAGGERS.items():
        assert extras.get(name.removesuffix("_jetclass"), [None]) == [entry.requires]


def test_parsing_a_config_with_every_tagger_does_not_import_torch():
    code = (
        "import sys, yaml; from jetgauge.config.schema import parse_config;"
        "parse_config(yaml.safe_load(open('config/taggers.yaml')));"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, check=True)


def test_demo_plans_single_mixed_and_conditional_designs():
    plan = Plan(parse_config(DEMO))
    interpolation = InterpolationPlan(plan)
    designs = [*plan.singles, *interpolation.mixed]
    designs += [*interpolation.conditional, *interpolation.continuous]
    assert [design.directory for design in designs] == [
        *("pythia", "herwig", "sherpa"),
        *(f"mixed/herwig+pythia/r{r}" for r in (0.25, 0.5, 0.75)),
        "conditional/herwig+pythia",
        "conditional/herwig+sherpa",
        "conditional/herwig+pythia@0.5+sherpa",
        "conditional/pythia+sherpa",
    ]
