"""The command that scores a file with a jetgauge model, or with a network from weaver."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import jetgauge
from jetgauge.cli import joint
from jetgauge.cli.arguments import (
    JETS_HELP,
    MODEL_HELP,
    Arguments,
    add_command,
    add_hardware_options,
    add_input_options,
    create_hardware,
    create_input,
    parse_path,
)
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import check_seekable
from jetgauge.settings import ExtraFeatures, Prediction

if TYPE_CHECKING:
    import pandas as pd

    from jetgauge.jets.container import Jets
    from jetgauge.taggers.external.outputs import OutputSelection
    from jetgauge.training.model import Model

log = logging.getLogger(__name__)

CHECKED_JETS = 20_000  # a random sample of the file, on which the model's range is checked
ID_COLUMNS = ("event_number", "row_index", "jet_index")
MODEL_OPTIONS = ("r", "replicas", "mixture", "reweight_from", "tagger")
type Scorer = Callable[[Jets], Mapping[str, Any]]


def write_predictions(args: Arguments) -> None:
    """Write each jet's score and its widths as CSV, Parquet, HDF5 or ROOT."""
    from jetgauge.io.score_tables import write_score_table
    from jetgauge.taggers.external.published import identify_state_dict

    check_seekable(args.model)
    if args.preprocess_file:
        table = _predict_with_onnx(args)
    elif args.model.suffix.lower() == ".onnx":
        raise JetgaugeError(f"{args.model} needs --preprocess-file, weaver's preprocess.json")
    elif identify_state_dict(args.model):
        table = _predict_with_state_dict(args)
    else:
        table = _predict_with_model(args)
    write_score_table(table, args.output)


def _reject_options(args: Arguments, names: tuple[str, ...], subject: str) -> None:
    for name in names:
        if vars(args)[name]:
            option = name.replace("_", "-")
            raise JetgaugeError(f"--{option} does not apply to {args.model}, which is {subject}")


def _select_outputs(args: Arguments) -> OutputSelection:
    from jetgauge.taggers.external.outputs import OutputSelection

    return OutputSelection(args.signal_outputs or (), args.background_outputs or ())


def _predict_with_state_dict(args: Arguments) -> pd.DataFrame:
    from jetgauge.training.published import PublishedTagger

    _reject_options(args, MODEL_OPTIONS, "a published state dict")
    tagger = PublishedTagger(args.model, _select_outputs(args), create_hardware(args))
    return _score_file(args, tagger.compute_scores, ExtraFeatures())


def _predict_with_onnx(args: Arguments) -> pd.DataFrame:
    from jetgauge.taggers.external.onnx_tagger import OnnxTagger

    _reject_options(args, MODEL_OPTIONS, "an ONNX network")
    if args.device == "cuda" or args.precision not in ("auto", "fp32"):
        raise JetgaugeError("an ONNX network runs with --device cpu and --precision fp32")
    threads = create_hardware(args).threads
    tagger = OnnxTagger(args.model, args.preprocess_file, _select_outputs(args), threads)
    return _score_file(args, tagger.compute_scores, tagger.preprocessing.list_columns())


def _predict_with_model(args: Arguments) -> pd.DataFrame:
    from jetgauge.training.checks import check_label_order
    from jetgauge.training.prediction import flag_out_of_range

    model = jetgauge.load_model(args.model, args.tagger)
    _reject_options(args, ("signal_outputs", "background_outputs"), "a jetgauge model")
    features, sample = model.network.inputs.extra_features, None

    def score_jets(jets: Jets) -> Mapping[str, Any]:
        nonlocal sample
        if sample is None:
            try:
                flag_out_of_range(model, jets)
            except JetgaugeError:  # If the whole file is as its start, scoring it would be wasted.
                flag_out_of_range(model, reduce(_extend_sample, _read_chunks(args, features)))
        columns = _score_chunk(model, jets, args)
        sample = _extend_sample(sample, jets.add_jet_columns(mu=columns["mu"]))
        return columns

    table = _score_file(args, score_jets, features)
    assert sample is not None
    with add_error_context(f"{args.model} on {args.file}"):
        flag_out_of_range(model, sample)
        check_label_order(sample, sample.jet_columns["mu"], model.provenance.get("training_auc", 1))
    warn_if_unconverged(model)
    return table


def _score_chunk(model: Model, jets: Jets, args: Arguments) -> dict[str, Any]:
    """A chunk need not represent its file, so its range and its labels must not raise an error."""
    import numpy as np

    from jetgauge.jets.container import UNLABELLED

    jets = jets.scale_weights(0)  # Such jets are only flagged.
    unlabelled = replace(jets, label=np.full_like(jets.label, UNLABELLED))
    options = {"r": args.r, "draws": args.draws, "hardware": create_hardware(args)}
    table = jetgauge.predict(
        model, unlabelled, replicas=args.replicas, mixture=args.mixture, **options
    )
    if args.reweight_from is not None:
        table = table.join(jetgauge.reweight(model, jets, args.reweight_from, **options))
    return {name: values.to_numpy() for name, values in table.drop(columns="id").items()}


def _extend_sample(sample: Jets | None, jets: Jets) -> Jets:
    """The jets of lowest id are a random sample, whatever the order of the file."""
    from jetgauge.jets.container import concatenate_jets

    jets = jets if sample is None else concatenate_jets([sample, jets])
    return jets[jets.id.argsort()[:CHECKED_JETS]]


def _read_chunks(args: Arguments, columns: ExtraFeatures) -> Iterator[Jets]:
    from jetgauge.jets.readers import iterate_jets

    source = create_input(args.file, args, columns)
    return iterate_jets(replace(source, jet_columns=(*source.jet_columns, "row_index")))


def _score_file(args: Arguments, score_jets: Scorer, columns: ExtraFeatures) -> pd.DataFrame:
    """One row for each jet. Weights other than 1 add a last column `weight`."""
    import pandas as pd

    from jetgauge.jets.spectra import compute_spectrum_variables

    tables = []
    for jets in _read_chunks(args, columns):
        with add_error_context(f"{args.model} on {args.file}"):
            rows = {"label": jets.label} if jets.has_labels else {}
            rows |= {**score_jets(jets), **compute_spectrum_variables(jets, ["pt"])}
        rows |= {name: jets.jet_columns[name] for name in ID_COLUMNS if name in jets.jet_columns}
        tables.append(pd.DataFrame(rows | {"id": jets.id, "weight": jets.weight}))
    table = pd.concat(tables, ignore_index=True)
    return table.drop(columns="weight") if (table["weight"] == 1).all() else table


def warn_if_unconverged(model: Model) -> None:
    if model.widths_converged is False:
        log.warning(
            "the posterior widths have not converged: sigma_posterior depends on the epochs"
        )


def add_commands(commands: Any) -> None:
    output = ("OUT.{csv,parquet,h5,root}", "table of scores")
    add_arg = add_command(commands, "predict", write_predictions, output)
    add_input_options(add_arg)
    add_hardware_options(add_arg)
    add_arg("model", f"{MODEL_HELP}; an ONNX file; or a published state dict", type=parse_path)
    add_arg("file", JETS_HELP, type=parse_path)
    add_arg("--draws", "draws of the Bayesian weights", type=int, default=Prediction.draws)
    add_arg(
        "--r",
        "a joint or conditional model's r; repeat it for each exponent",
        type=float,
        action="append",
    )
    add_arg(
        "--replicas",
        "add an ensemble's replicas of mu, for errors from training",
        action="store_true",
    )
    add_arg("--tagger", "the class of a custom tagger's model", metavar="MODULE:CLASS")
    joint.add_prediction_options(add_arg)
    add_arg("--preprocess-file", "an ONNX network's inputs", type=parse_path, metavar="P.json")
    for side in ("signal", "background"):
        add_arg(
            f"--{side}-outputs",
            f"the outputs of weaver's network that add up to the {side} (default: the others)",
            nargs="+",
            metavar="OUTPUT",
        )
