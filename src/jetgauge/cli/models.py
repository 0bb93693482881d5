"""The commands that train and export a model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import jetgauge
from jetgauge.cli import joint, prediction
from jetgauge.cli.arguments import (
    JETS_HELP,
    MODEL_HELP,
    Arguments,
    add_command,
    add_hardware_options,
    add_input_options,
    create_hardware,
    create_input,
    create_range_parser,
    parse_path,
)
from jetgauge.cli.overrides import (
    SCALAR_KEYS,
    SECTIONS,
    apply_overrides,
    parse_override,
    validate_value,
)
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.jets.inputs import Input
from jetgauge.settings import (
    DEFAULT_SPECTRA,
    DEFAULT_TAGGER,
    ExtraFeatures,
    Hardware,
    Prediction,
    Splits,
    Training,
)
from jetgauge.taggers import TAGGERS, PresetName

if TYPE_CHECKING:
    from jetgauge.config.taggers import TaggerConfig
    from jetgauge.jets.streaming import AnyJets

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingOptions:
    """The options and --set keys of `train`, which mean what they do in a config."""

    tagger: TaggerConfig
    hardware: Hardware
    extra_features: ExtraFeatures
    reweight_spectra: list[str]
    min_pt: float
    splits: Splits | None = None  # None: all jets, less the fraction --validation


def train_model(args: Arguments) -> None:
    """Train a tagger on the jets of a file. If interrupted, the same command resumes."""
    from jetgauge.cli.members import plan_workers, run_member_tasks
    from jetgauge.jets.container import Jets
    from jetgauge.training.joint import add_reference

    options = _resolve_options(args)
    tagger, hardware = options.tagger, options.hardware
    files = joint.get_sample_files(args) or {"": args.file}
    inputs = {name: _create_training_input(path, args, options) for name, path in files.items()}
    jets = _read_training_jets(inputs, options)
    held_particles = int(jets.offsets[-1]) if isinstance(jets, Jets) else 0
    worker_count, thread_count = plan_workers(
        tagger.network, tagger.preset, tagger.training.ensemble_size, held_particles, hardware
    )
    with (
        _enable_resuming(args, options, inputs) as (directory, key),
        add_error_context(" and ".join(map(str, files.values()))),
    ):
        jets, validation = _split_jets(jets, options.splits, args.validation)
        model = jetgauge.train(
            jets,
            validation,
            tagger=tagger.network,
            preset=tagger.preset,
            architecture=tagger.architecture,
            training=tagger.training,
            reweight_spectra=options.reweight_spectra,
            extra_features=options.extra_features,
            fine_tune=args.fine_tune,
            seed=args.seed,
            hardware=replace(hardware, threads=thread_count),
            run_tasks=lambda tasks: run_member_tasks(
                tasks, tagger.network, directory, key, worker_count
            ),
        )
        if args.sample:
            model = add_reference(model, jets, hardware)
        model.provenance["min_pt"] = max(model.provenance["min_pt"], options.min_pt)
        model.save(args.output)
    prediction.warn_if_unconverged(model)


def _read_training_jets(inputs: dict[str, Input], options: TrainingOptions) -> AnyJets:
    """The jets of the one unnamed input, or those of a joint model's samples."""
    from jetgauge.jets.matching import find_split_ids
    from jetgauge.jets.readers import detect_format, open_file
    from jetgauge.jets.store import read_provenance
    from jetgauge.training.joint import label_cells

    samples = {
        name: jetgauge.read_jets(source).apply_pt_cut(options.min_pt)
        if options.min_pt
        else open_file(source)
        for name, source in inputs.items()
    }
    if "" not in samples:
        jets = label_cells(samples, options.reweight_spectra)
    else:
        jets, path = samples[""], inputs[""].path
        if detect_format(path) == "store" and "matches" in read_provenance(path):
            return jets  # The workflow has found its copies.
    # Copies of a jet then stay together, in the validation split and in an ensemble's halves.
    return jets.add_jet_columns(split_id=find_split_ids(jets))


def _split_jets(
    jets: AnyJets, splits: Splits | None, validation_fraction: float
) -> tuple[AnyJets, AnyJets | None]:
    from jetgauge.jets.splits import assign_split_keys, assign_splits, select_split

    if splits:
        keys = {name: jets.get_jet_column(name) for name in ("split_id", "fixed_split")}
        assigned = assign_split_keys(keys, splits)
        masks = [
            select_split(jets.id, jets.label, splits, x, assigned) for x in ("train", "validation")
        ]
    elif validation_fraction:
        shares = (1 - validation_fraction, validation_fraction, 0)
        assigned = assign_splits(jets.split_id, Splits(shares=shares))
        masks = [assigned == 0, assigned > 0]
    else:
        return jets, None
    return jets.select_subset(masks[0]), jets.select_subset(masks[1])


def export_model(args: Arguments) -> None:
    """Write a model as ONNX, and a description of its interface as MODEL.onnx.json."""
    model = jetgauge.load_model(args.model, args.tagger)
    draws = None if args.mean_weights else args.draws
    with add_error_context(args.model):
        path = jetgauge.export_onnx(
            model, args.output, draws, preprocess_file=args.preprocess_output, r=args.r
        )
    if path:
        log.info("%s has weaver's interface, as %s describes", args.output, path)
    else:
        log.info("%s takes features; for weaver's interface, add --preprocess-file", args.output)


@contextmanager
def _enable_resuming(
    args: Arguments, options: TrainingOptions, inputs: dict[str, Input]
) -> Iterator[tuple[Path, str]]:
    """Checkpoint the training. Yields the directory, and a key of its code, inputs and settings."""
    from jetgauge.io.files import compute_checksum
    from jetgauge.pipeline.custom_code import track_custom_tagger
    from jetgauge.pipeline.digests import compute_digest
    from jetgauge.pipeline.fingerprints import compute_training_digest
    from jetgauge.training.resume import use_checkpoints

    tagger, code_digest = options.tagger, compute_training_digest(options.tagger.network)
    input_paths = (*(source.path for source in inputs.values()), args.labels, args.fine_tune)
    checksums = [compute_checksum(path) for path in input_paths if path]
    # Neither the threads nor the preset's name changes a training.
    settings = vars(options) | {"hardware": replace(options.hardware, threads=None)}
    settings["tagger"] = [tagger.training, tagger.architecture]
    key = compute_digest(
        [code_digest, checksums, settings, [*inputs.items()], args.seed, args.validation]
    )
    directory = args.output.with_name(f".{args.output.name}.resume")
    with use_checkpoints(directory, key), track_custom_tagger(tagger.network, directory):
        yield directory, key


def _resolve_options(args: Arguments) -> TrainingOptions:
    from jetgauge.config.taggers import resolve_single_tagger
    from jetgauge.taggers.external.published import identify_state_dict

    names = ("epochs", "kept_draws", "ensemble_size")
    values = {
        "preset": args.preset,
        "training": {x: vars(args)[x] for x in names if vars(args)[x] is not None},
        "architecture": {},
        "hardware": asdict(create_hardware(args)),
        "extra_features": {
            "particles": args.extra_particle_features or [],
            "jets": args.extra_jet_features or [],
        },
        "reweight_spectra": args.reweight_spectra,
        "min_pt": 0,
    }
    values = apply_overrides(values, args.set or ())
    if "splits" in values and args.validation:
        raise JetgaugeError("--validation does not go with --set splits.KEY, which has its own")
    sections = {key: values.pop(key) for key in ("preset", "training", "architecture")}
    fine_tune = {"file": str(args.fine_tune)} if args.fine_tune else None
    published = args.fine_tune and identify_state_dict(args.fine_tune)
    network = args.tagger or (published.tagger if published else DEFAULT_TAGGER)
    parsed = {key: validate_value(key, value) for key, value in values.items()}
    parsed["extra_features"] = ExtraFeatures(**dict(parsed["extra_features"]))
    tagger = resolve_single_tagger(network, fine_tune=fine_tune, **sections)
    return TrainingOptions(tagger, **parsed)


def _create_training_input(path: Path, args: Arguments, options: TrainingOptions) -> Input:
    source = create_input(path, args, options.extra_features)
    spectra = [name for name in options.reweight_spectra if name not in ("pt", "rapidity")]
    return replace(source, jet_columns=(*source.jet_columns, *spectra))


def add_commands(commands: Any) -> None:
    add_arg = add_command(commands, "train", train_model, ("MODEL.pt", "model"))
    add_input_options(add_arg)
    add_hardware_options(add_arg)
    add_arg("file", JETS_HELP, type=parse_path, nargs="?")
    joint.add_training_options(add_arg)
    add_arg(
        "--tagger", f"{', '.join(TAGGERS)}, or a custom MODULE:CLASS (default: {DEFAULT_TAGGER})"
    )
    add_arg(
        "--preset",
        "the network size and training settings",
        choices=get_args(PresetName),
        default="paper",
    )
    add_arg(
        "--fine-tune",
        "a trained model or a published state dict to start from",
        type=parse_path,
        metavar="CHECKPOINT",
    )
    for level in ("particle", "jet"):
        add_arg(
            f"--extra-{level}-features",
            f"{level} columns that the network reads beside the standard features",
            nargs="+",
            metavar="COLUMN",
        )
    add_arg("--epochs", "passes over the jets (default: the preset's)", type=int)
    add_arg(
        "--ensemble-size",
        "networks whose mean is the score; 1 trains a single network, which has no sigma",
        type=int,
        default=Training.ensemble_size,
    )
    add_arg(
        "--set",
        f"a key of the config, among {', '.join(SECTIONS + SCALAR_KEYS)}; repeat it for each",
        type=parse_override,
        action="append",
        metavar="KEY=VALUE",
    )
    add_arg(
        "--reweight-spectra",
        "the jet columns in which the classes' spectra are matched",
        nargs="*",
        default=list(DEFAULT_SPECTRA),
        metavar="COLUMN",
    )
    add_arg("--seed", "for initial weights, batch order and draws", type=int, default=0)
    add_arg("--kept-draws", "maximum draws in a prediction", type=int, default=Training.kept_draws)
    add_arg(
        "--validation",
        "fraction of the jets held out for a validation loss",
        type=create_range_parser(1),
        default=0.0,
    )

    prediction.add_commands(commands)
    add_hardware_options(joint.add_fit_command(commands))

    add_arg = add_command(commands, "export", export_model, ("MODEL.onnx", "ONNX model"))
    add_arg("model", MODEL_HELP, type=parse_path)
    add_arg(
        "--draws", "draws of the Bayesian weights to average", type=int, default=Prediction.draws
    )
    add_arg(
        "--preprocess-file",
        "give the network weaver's interface, and write its preprocess.json here",
        type=Path,
        dest="preprocess_output",
        metavar="P.json",
    )
    add_arg("--r", "the r to fix in a joint or conditional model", type=float, action="append")
    add_arg("--tagger", "the class of a custom tagger's model", metavar="MODULE:CLASS")
    add_arg(
        "--mean-weights", "run a Bayesian network once, with its mean weights", action="store_true"
    )
