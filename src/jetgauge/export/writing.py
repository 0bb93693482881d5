"""From a model to its ONNX file, and the JSON file that describes its interface."""

import json
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from jetgauge import __version__
from jetgauge.evaluation.joint import complete_exponents, compute_logit_offset
from jetgauge.evaluation.mixtures import TIE_BREAK_WEIGHT
from jetgauge.export.inputs import (
    NetworkInputs,
    build_extra_nodes,
    build_input_nodes,
    create_preprocessing,
)
from jetgauge.export.nodes import IR_VERSION, OPSET, Nodes
from jetgauge.export.particlenet import build_first_graph, build_logit_nodes, fold_weights
from jetgauge.export.preprocessing import describe_preprocessing
from jetgauge.export.tracing import build_scan_nodes, trace_network
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike, write_atomically
from jetgauge.io.headers import create_format_header
from jetgauge.io.outputs import check_replaceable
from jetgauge.jets.bundled import BUNDLED
from jetgauge.jets.container import Jets
from jetgauge.jets.features import get_feature_names
from jetgauge.jets.readers import read_jets
from jetgauge.settings import Prediction
from jetgauge.taggers.bayesian import Posterior
from jetgauge.taggers.external.variables import DISPLACEMENT_COLUMNS
from jetgauge.taggers.particlenet import ParticleNet
from jetgauge.taggers.particlenet_jetclass import JetClassParticleNet
from jetgauge.taggers.particles import TYPES, ParticleTagger
from jetgauge.training.draws import count_member_draws, iterate_weight_draws, share_statistics
from jetgauge.training.model import Model
from jetgauge.training.prediction import Exponents, parse_exponents

PROBE_MULTIPLICITIES = (23, 1, 2, 9, 40)  # of the jets on which a trace is made and tested
MEANINGS = {
    "features": "see preprocessing",
    "mask": "1 for a particle, and 0 for padding",
    "r": "the exponents: each from 0, and 1 at most in all",
    "pf_vectors": "the particles' momenta in GeV",
    "pf_features": "the particles' other variables",
    "pf_mask": "1 for a particle, and 0 for padding",
    "jet_features": "the jet's variables",
    "softmax": "the probabilities of signal and of background, for classes of equal size",
    "mu": "the probability of signal (label 1), for classes of equal size",
    "sigma": "the spread that mu would have between training samples",
    "sigma_posterior": "the standard deviation of the score over the draws",
}


def _fold_weight_sets(model: Model, draws: int | None) -> list[list[np.ndarray]]:
    """The same draws as `predict` makes, or with None the mean weights, member after member."""
    members = model.members or [model]
    if draws is not None and Posterior(model.network):
        if not 1 <= draws <= model.kept_draws:
            raise JetgaugeError(f"this model has 1 to {model.kept_draws} draws, not {draws}")
        draws = count_member_draws(draws, len(members))
    return [weights for member in members for weights in _fold_network_weights(member, draws)]


def _fold_network_weights(model: Model, draws: int | None) -> list[list[np.ndarray]]:
    network: Any = deepcopy(model.network).cpu().double().eval()
    posterior = Posterior(network)
    if not posterior or draws is None:
        return [fold_weights(network)]
    active_statistics, weight_sets = share_statistics(network), []
    drawn = islice(iterate_weight_draws(posterior, model.provenance["seed"]), draws)
    for statistics, weights in zip(model.statistics, drawn, strict=False):
        active_statistics.copy_(statistics)
        with posterior.use_weights(weights):
            weight_sets.append(fold_weights(network))
    return weight_sets


def _build_probability_nodes(op: Nodes, score: str, enriched: float, depleted: float) -> str:
    """As in `evaluation.mixtures`."""
    complement = op.Sub(1.0, score)
    signal = op.Relu(op.Sub(op.Mul(score, 1.0 - depleted), op.Mul(complement, 1.0 - enriched)))
    background = op.Relu(
        op.Sub(op.Mul(complement, float(enriched)), op.Mul(score, float(depleted)))
    )
    fraction = op.Div(signal, op.Add(signal, background))
    return op.Add(op.Mul(fraction, 1 - TIE_BREAK_WEIGHT), op.Mul(score, TIE_BREAK_WEIGHT))


def _build_width_nodes(op: Nodes, rows: str, factor: float, name: str) -> str:
    """The root of `factor` times the sum of the squared deviations of (N, J) `rows` from mu."""
    squares = op.ReduceSumSquare(op.Sub(rows, "mu"), axes=[0], keepdims=0)
    return op.Sqrt(op.Mul(squares, factor), outputs=[name])


def _build_particlenet_logits(
    op: Nodes, model: Model, inputs: NetworkInputs, draws: int | None
) -> tuple[str, int]:
    """(N, J, output_count) logits of all draws of all members, and N."""
    network: Any = model.network
    weight_sets, graph = _fold_weight_sets(model, draws), build_first_graph(op, network, inputs)
    if len(weight_sets) == 1:
        return op.Unsqueeze(
            build_logit_nodes(op, network, inputs, graph, iter(weight_sets[0])), [0]
        ), 1
    body, names = Nodes("draw"), [f"weights_{index}" for index in range(len(weight_sets[0]))]
    result = build_logit_nodes(body, network, inputs, graph, iter(names))
    shapes = {name: part.shape for name, part in zip(names, weight_sets[0], strict=True)}
    stacked = map(np.stack, zip(*weight_sets, strict=True))
    rows = op.Scan(
        *stacked, body=body.build_graph(shapes, {result: None}), num_scan_inputs=len(names)
    )
    return rows, len(weight_sets)


def _create_probe_jets(model: Model) -> Jets:
    """Real jets of several sizes, with random values in every column that the model may read."""
    jets, rng = read_jets(BUNDLED["pythia"])[:100], np.random.default_rng(0)
    jets = jets[jets.counts >= max(PROBE_MULTIPLICITIES)][: len(PROBE_MULTIPLICITIES)]
    rank = np.arange(len(jets.pt)) - np.repeat(jets.offsets[:-1], jets.counts)
    jets = jets.select_particles(rank < np.repeat(PROBE_MULTIPLICITIES, jets.counts))
    names = model.network.inputs.extra_features
    particle_names = sorted({*names.particles, *DISPLACEMENT_COLUMNS.values()})
    return replace(
        jets,
        particle_columns={name: rng.random(len(jets.pt), np.float32) for name in particle_names},
        jet_columns={name: rng.random(len(jets)) for name in names.jets},
    )


def _build_traced_logits(
    op: Nodes, model: Model, inputs: NetworkInputs, r: list[float]
) -> tuple[str, int]:
    """(M, J, output_count) logits of the M members, and M."""
    probe, rows = _create_probe_jets(model), []
    for member in model.members or [model]:
        network: Any = member.network
        features, extra = inputs.features, inputs.extra
        if not hasattr(network, "variable_set"):  # as in `ParticleTagger.prepare`
            centre, scale = (x.cpu().numpy() for x in (network.centre, network.scale))
            features = op.Pad(features, [0] * 5 + [TYPES * (not network.inputs.particle_ids)])
            features = op.Div(
                op.Sub(features, np.r_[centre, [0] * TYPES]), np.r_[scale, [1] * TYPES]
            )
        if extra:
            buffers = (x.cpu().numpy() for x in network.extra_features.buffers())
            extra = build_extra_nodes(op, extra, *buffers)
        trace = trace_network(network, probe, r)
        logits = build_scan_nodes(op, trace, inputs._replace(features=features, extra=extra))
        rows.append(op.Unsqueeze(logits, [0]))
    return op.Concat(*rows, axis=0), len(rows)


def _build_inputs(
    op: Nodes, model: Model, r: list[float], is_weaver: bool
) -> tuple[NetworkInputs, dict[str, Any]]:
    """The network's inputs, and the shapes of the graph's inputs from which they follow."""
    network: Any = model.network
    if not is_weaver:
        width = len(get_feature_names(network.inputs.particle_ids))
        shapes = {"features": ["jets", "particles", width], "mask": ["jets", "particles"]}
        inputs = NetworkInputs("features", "mask")
    else:
        variable_set = getattr(network, "variable_set", None)
        shapes = {
            name: ["jets", len(group.variables), "particles" if group.has_particles else 1]
            for name, group in create_preprocessing(network.inputs, variable_set).groups.items()
        }
        min_length = network.neighbours + 1 if type(network) is JetClassParticleNet else 1
        inputs = build_input_nodes(op, network.inputs, variable_set, model.min_pt, min_length)
    if not network.inputs.conditions:
        return inputs, shapes
    if not r:
        return inputs._replace(r="r"), shapes | {"r": ["jets", network.inputs.conditions]}
    shape = op.Concat(op.Shape(inputs.mask, end=1), [len(r)], axis=0)
    return inputs._replace(r=op.Expand(np.array(r), shape)), shapes


def _build_score_nodes(op: Nodes, model: Model, logits: str, r: list[float]) -> str:
    """(N, J) scores from (N, J, output_count) `logits`."""
    if model.samples:
        exponents = complete_exponents(r)
        offset = compute_logit_offset(model.get_reference(), exponents)
        return op.Sigmoid(op.Add(op.MatMul(logits, np.kron(exponents, [-1.0, 1.0])), offset))
    if model.network.inputs.output_count == 1:
        return op.Sigmoid(op.Squeeze(logits, [2]))
    return op.MatMul(op.Softmax(logits), np.array(list(model.classes.values()), float))


def _build_graph(
    model: Model, draws: int | None, r: list[float], is_weaver: bool
) -> tuple[onnx.GraphProto, int]:
    """The graph, and the number of its passes through a network."""
    op = Nodes("tagger")
    inputs, shapes = _build_inputs(op, model, r, is_weaver)
    if isinstance(model.network, ParticleTagger):
        logits, pass_count = _build_traced_logits(op, model, inputs, [] if model.samples else r)
    else:
        logits, pass_count = _build_particlenet_logits(op, model, inputs, draws)
    scores = _build_score_nodes(op, model, logits, r)
    if model.fractions:
        scores = _build_probability_nodes(op, scores, *model.fractions.values)
    outputs = [op.ReduceMean(scores, axes=[0], keepdims=0, outputs=["mu"])]
    if model.spread_scale is not None:
        member_count = len(model.members)
        shape = [member_count, pass_count // member_count, -1]
        means = op.ReduceMean(op.Reshape(scores, shape), axes=[1], keepdims=0)
        factor = model.spread_scale**2 / (member_count - 1)
        outputs.append(_build_width_nodes(op, means, factor, "sigma"))
    elif pass_count > 1:
        outputs.append(_build_width_nodes(op, scores, 1 / (pass_count - 1), "sigma_posterior"))
    output_shapes: dict[str, Any] = dict.fromkeys(outputs, ("jets",))
    if is_weaver:
        mu = op.Unsqueeze(op.Clip("mu", 0.0, 1.0), [1])
        op.Concat(mu, op.Sub(1.0, mu), axis=1, outputs=["softmax"])
        del output_shapes["mu"]
        output_shapes = {"softmax": ("jets", 2), **output_shapes}
    return op.build_graph(shapes, output_shapes), pass_count


def _check_exportable(model: Model, draws: int | None, is_weaver: bool) -> None:
    network = model.network
    if not (
        type(network) in (ParticleNet, JetClassParticleNet) or isinstance(network, ParticleTagger)
    ):
        raise JetgaugeError("it prepares its own inputs, which are not the particles' features")
    if is_weaver and model.provenance.get("binned"):
        raise JetgaugeError(
            "it was trained on binned jets, which weaver's variables do not describe"
        )
    if isinstance(network, ParticleTagger) and Posterior(network) and draws is not None:
        raise JetgaugeError("only a ParticleNet keeps its Bayesian draws; give --mean-weights")


def export_onnx(
    model: Model,
    path: PathLike,
    draws: int | None = Prediction.draws,
    *,
    preprocess_file: PathLike | None = None,
    r: Exponents = None,
) -> Path | None:
    """Write `path`, and beside it a .json file that describes its inputs and outputs.

    The network has weaver's interface, whose preprocess.json goes to `preprocess_file`, or else to
    NAME.preprocess.json. That path is returned. Without `preprocess_file`, a ParticleNet instead
    takes the standard features, and None is returned.

    A Bayesian network gives what `predict` gives with as many `draws`. With None it runs once,
    with the means of its weights. `r` is fixed in the file.
    """
    network = model.network
    takes_features = type(network) is ParticleNet and not network.inputs.extra_features.count
    if not (preprocess_file or takes_features):
        preprocess_file = Path(path).with_suffix(".preprocess.json")
    description_path, is_weaver = get_description_path(path), bool(preprocess_file)
    check_replaceable(path, "ONNX model")
    check_replaceable(description_path, "ONNX description")
    if preprocess_file:
        if Path(preprocess_file).resolve() in (Path(path).resolve(), description_path.resolve()):
            raise JetgaugeError(f"{preprocess_file} is another output of this export")
        check_replaceable(preprocess_file, "preprocess.json")
    # Only beside the standard features can r stay an input.
    exponents = parse_exponents(r, model) if is_weaver or model.samples or r is not None else []
    with add_error_context(f"{model.tagger} cannot be exported"):
        _check_exportable(model, draws, is_weaver)
        graph, pass_count = _build_graph(model, draws, exponents, is_weaver)
    if is_weaver:
        variable_set = getattr(network, "variable_set", None)
        preprocessing = create_preprocessing(network.inputs, variable_set).to_dict()
    else:
        is_binned = model.provenance.get("binned", False)
        preprocessing = describe_preprocessing(network.inputs, model.min_pt, is_binned)
    description = create_format_header("onnx description", 1) | {
        "tagger": model.tagger,
        "draws": pass_count if draws and Posterior(network) else None,
        "members": len(model.members) or 1,
        "widths_converged": model.widths_converged,
        "r": exponents or None,
        "preprocessing": preprocessing,
        "training_ranges": model.ranges,
        "inputs": _describe_tensors(graph.input),
        "outputs": _describe_tensors(graph.output),
        "provenance": model.provenance,
    }
    text = json.dumps(description, indent=2)
    content = onnx.helper.make_model(
        graph,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="jetgauge",
        producer_version=__version__,
        doc_string=text,
    )
    onnx.checker.check_model(content, full_check=True)
    contents = {path: content.SerializeToString(), description_path: text.encode()}
    if preprocess_file:
        contents[preprocess_file] = json.dumps(preprocessing, indent=2).encode()
    with ExitStack() as stack:
        for output_path, data in contents.items():
            stack.enter_context(write_atomically(output_path)).write_bytes(data)
    return Path(preprocess_file) if preprocess_file else None


def get_description_path(path: PathLike) -> Path:
    return Path(f"{path}.json")


def _describe_tensors(values: Any) -> dict[str, Any]:
    return {
        value.name: {
            "type": "float32",
            "shape": [
                dimension.dim_param or dimension.dim_value
                for dimension in value.type.tensor_type.shape.dim
            ],
            "meaning": MEANINGS[value.name],
        }
        for value in values
    }
