"""A small network in weaver's layout, whose output has a closed form."""

import json

import numpy as np
import onnx

from jetgauge.export.nodes import Nodes


def write_network(
    directory, variables=("part_logptrel",), *, is_masked=True, has_softmax=True, batch="N", **info
):
    """Write model.onnx and preprocess.json. The logits are (0, sum of the inputs / 20, 1).

    `info` overrides the entries of each variable in var_infos.
    """
    op = Nodes("test")
    features = op.Mul("pf_features", "pf_mask") if is_masked else "pf_features"
    total = op.Div(op.ReduceSum(op.ReduceSum(features, [2], keepdims=0), [1]), 20.0)
    logits = op.Add(op.Mul(total, np.array([0.0, 1, 0])), np.array([0.0, 0, 1]))
    (op.Softmax if has_softmax else op.Identity)(logits, outputs=["softmax"])
    shapes = {"pf_features": [batch, len(variables), "n"], "pf_mask": [batch, 1, "n"]}
    graph = op.build_graph(shapes, {"softmax": [batch, 3]})
    opsets = [onnx.helper.make_opsetid("", 15)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    onnx.save(model, directory / "model.onnx")
    raw = {"median": 0, "norm_factor": 1, "lower_bound": -1e32, "upper_bound": 1e32, "pad": 0}
    scaled = raw | {"median": -4.7, "norm_factor": 0.7, "lower_bound": -2, "upper_bound": 2} | info
    content = {"output_names": ["label_g", "label_q", "label_other"], "input_names": list(shapes)}
    for name, infos in (
        ("pf_features", dict.fromkeys(variables, scaled)),
        ("pf_mask", {"part_mask": raw}),
    ):
        content[name] = {"var_names": list(infos), "var_infos": infos, "var_length": 60}
    (directory / "preprocess.json").write_text(json.dumps(content))
    return directory / "model.onnx", directory / "preprocess.json"


def compute_expected_mu(jets):
    """The default network's q / (q + g)."""
    logits = []
    for index in range(len(jets)):
        jet = jets[index : index + 1]
        jet_pt = abs(np.sum(jet.pt * np.exp(1j * jet.phi)))
        logits.append(np.clip(0.7 * (np.log(jet.pt[:60] / jet_pt) + 4.7), -2, 2).sum() / 20)
    return 1 / (1 + np.exp(-np.array(logits)))
