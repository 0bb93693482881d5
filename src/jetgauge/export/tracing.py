"""A `ParticleTagger`'s own forward pass in ONNX operators, traced on one jet of any size.

A scan over the jets then runs it without padding, so no architecture needs masks of its own.
"""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, compose, helper
from torch import Tensor, nn

from jetgauge.export.functions import ExportableFunctions
from jetgauge.export.inputs import NetworkInputs
from jetgauge.export.nodes import OPSET, Nodes
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.jets.container import Jets
from jetgauge.taggers.particles import Group, Particles, ParticleTagger

LOGIT_TOLERANCE = 1e-3  # between the trace and the network, relative to 1 + |logit|


@dataclass(frozen=True)
class _SingleJet(Particles):
    """The methods of `Particles` without the control flow that depends on the multiplicities."""

    def sum(self, rows: Tensor) -> Tensor:
        return rows.sum(dim=0, keepdim=True)

    def by_length(
        self, function: Callable[[Group], Tensor], min_length: int = 1, cpu_rows: int = 0
    ) -> Tensor:
        length: Any = self.counts[0].clamp(min=min_length)
        positions, last = torch.arange(length)[None], self.counts - 1
        return function(Group(self.counts * 0, positions.minimum(last), positions <= last))


class _SingleJetNetwork(nn.Module):
    def __init__(self, network: ParticleTagger) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor, momenta: Tensor, extra: Tensor, r: Tensor) -> Tensor:
        """(output_count,) logits from the (P, ...) fields of `Particles` and (conditions,) `r`."""
        inputs, jet_of = self.network.inputs, torch.zeros_like(momenta[:, 0], dtype=torch.int64)
        batch = _SingleJet(features, momenta, (jet_of + 1).sum(dim=0, keepdim=True), jet_of)
        if inputs.extra_features.count:
            batch = replace(batch, extra_features=extra)
        return self.network(batch, r[None] if inputs.conditions else None).reshape(-1)


@contextmanager
def _discard_stdout() -> Iterator[None]:
    """After a failure, the exporter's C++ code prints the whole graph."""
    saved = os.dup(1)
    try:
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _list_arguments(network: ParticleTagger, jet: Jets, r: list[float]) -> dict[str, Tensor]:
    batch = network.prepare(jet)
    if type(batch) is not Particles:
        raise JetgaugeError(f"its prepare returns a {type(batch).__name__}, not Particles")
    extra = batch.features[:, :0] if batch.extra_features is None else batch.extra_features
    tensors = {"features": batch.features, "momenta": batch.momenta, "extra": extra}
    return tensors | {"r": torch.tensor(r, dtype=torch.float32)}


def trace_network(network: ParticleTagger, probe: Jets, r: list[float]) -> onnx.ModelProto:
    """Trace on the first jet of `probe`, and raise unless the trace reproduces all of them."""
    network = deepcopy(network).cpu().float().eval().requires_grad_(False)
    network.compute_dtype = torch.float32
    vars(network).update(fits_numba=False, fits_triton=False)  # Kernels leave no trace.
    arguments, buffer = _list_arguments(network, probe[:1], r), io.BytesIO()
    with (
        add_error_context("PyTorch cannot trace it", Exception),
        warnings.catch_warnings(action="ignore"),  # What they warn of is tested below.
        _discard_stdout(),
        ExportableFunctions(),
    ):
        torch.onnx.export(
            _SingleJetNetwork(network).eval(),
            tuple(arguments.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(arguments),
            output_names=["logits"],
            dynamic_axes={name: {0: "particles"} for name in ("features", "momenta", "extra")},
            opset_version=OPSET,
            dynamo=False,  # It is several times slower, and fails on sizes that depend on data.
        )
    _verify_trace(buffer.getvalue(), network, probe, r)
    return onnx.load_from_string(buffer.getvalue())


def _verify_trace(content: bytes, network: ParticleTagger, probe: Jets, r: list[float]) -> None:
    """A trace keeps one branch of each condition, and the value of each Python number."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    with add_error_context("ONNX Runtime cannot load its trace", Exception):
        session = onnxruntime.InferenceSession(content, options)
    batch_r = torch.tensor([r] * len(probe)) if r else None
    for index, expected in enumerate(network(network.prepare(probe), batch_r).numpy()):
        arguments = _list_arguments(network, probe[index : index + 1], r)
        inputs = {node.name: arguments[node.name].numpy() for node in session.get_inputs()}
        message = f"its trace does not hold for a jet of {len(arguments['momenta'])} particles"
        with add_error_context(message, Exception):
            (actual,) = session.run(None, inputs)
            if not np.allclose(actual, expected, rtol=LOGIT_TOLERANCE, atol=LOGIT_TOLERANCE):
                raise JetgaugeError("use tensor.shape[0] for len(tensor), and no branch on data")


def build_scan_nodes(op: Nodes, trace: onnx.ModelProto, inputs: NetworkInputs) -> str:
    """(J, output_count) logits. `inputs` are standardised as for `Particles`."""
    body = Nodes(f"jet{len(op.nodes)}")
    graph = compose.add_prefix_graph(trace.graph, f"{body.name}/")
    types = {"count": TensorProto.INT64, "momenta": TensorProto.DOUBLE}
    counts = op.Cast(op.ReduceSum(inputs.mask, [1]), to=TensorProto.INT64)
    scanned = {"count": counts}
    for node in graph.input:
        name = node.name.partition("/")[2]
        scanned[name], row = getattr(inputs, name), f"{body.name}_{name}"
        if name == "r":
            body.Identity(row, outputs=[node.name])
        else:
            body.Slice(row, [0], f"{body.name}_count", [0], outputs=[node.name])
    subgraph = helper.make_graph(
        [*body.nodes, *graph.node],
        body.name,
        [
            helper.make_tensor_value_info(f"{body.name}_{x}", types.get(x, TensorProto.FLOAT), None)
            for x in scanned
        ],
        [helper.make_tensor_value_info(graph.output[0].name, TensorProto.FLOAT, None)],
        [*body.constants, *graph.initializer],
    )
    return op.Scan(*scanned.values(), body=subgraph, num_scan_inputs=len(scanned))
