"""Scoring with an ONNX network and its `preprocess.json`, through ONNX Runtime."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
from tqdm import tqdm

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike, check_seekable
from jetgauge.jets.container import Jets
from jetgauge.taggers.external.outputs import OWN_OUTPUTS, OutputSelection
from jetgauge.taggers.external.preprocessing import MAX_LENGTH, Preprocessing

BATCH_JETS, PROBE_JETS = 16, 8
MIN_PADDING = 17  # A graph network needs more slots than neighbours, of which 16 are usual.
PROBE_TOLERANCE = 2e-5  # on a probability; above the rounding errors of float32
MAX_FILE_BYTES = 2**31 - 1  # the limit of the format
WIDTH_OUTPUTS = ("sigma", "sigma_posterior")  # of a network that jetgauge exported


class OnnxTagger:
    def __init__(
        self,
        onnx_file: PathLike,
        preprocess_file: PathLike,
        outputs: OutputSelection,
        thread_count: int | None = None,
    ) -> None:
        self.preprocessing, self.outputs = Preprocessing.read(preprocess_file), outputs
        with add_error_context(onnx_file, OSError):
            self.session = _open_session(onnx_file, thread_count)
        self.shapes = {node.name: node.shape for node in self.session.get_inputs()}
        with add_error_context(f"{preprocess_file} does not describe {onnx_file}"):
            self._check_inputs()
        fixed_sizes = [shape[0] for shape in self.shapes.values() if isinstance(shape[0], int)]
        self.fixed_batch_size = fixed_sizes[0] if fixed_sizes else None
        if len(self.preprocessing.output_names) > 1:
            with add_error_context(preprocess_file):
                outputs.find_indices(self.preprocessing.output_names)

    def compute_scores(self, jets: Jets) -> dict[str, np.ndarray]:
        """The (J,) `mu`, and the widths of a network that jetgauge exported with them."""
        order = np.argsort(jets.counts, kind="stable")
        probe = jets[order[np.linspace(0, len(jets) - 1, PROBE_JETS).astype(int) // 2]]
        expected = self._run_probe(probe, "wrap")
        self._check_pad_mode(probe, expected)
        is_trimmed = self._allows_trimming(probe, expected)
        batch_size, parts = self.fixed_batch_size or BATCH_JETS, []
        with tqdm(total=len(jets), unit=" jets", disable=None, delay=2, leave=False) as progress:
            for start in range(0, len(jets), batch_size):
                batch = jets[order[start : start + batch_size]]
                parts.append(self._run_batch(batch, is_trimmed=is_trimmed))
                progress.update(len(batch))
        inverse_order = np.argsort(order)
        columns = {key: np.concatenate([x[key] for x in parts])[inverse_order] for key in parts[0]}
        return {"mu": self._compute_mu(columns.pop("probabilities")), **columns}

    def _check_inputs(self) -> None:
        groups = self.preprocessing.groups
        # An exporter drops the inputs that the network does not use, so a group may be surplus.
        if missing := [name for name in self.shapes if name not in groups]:
            raise JetgaugeError(f"it lacks the input {missing[0]!r}, and has {', '.join(groups)}")
        if not self.shapes:
            raise JetgaugeError("the network has no inputs")
        for name, shape in self.shapes.items():
            expected = [len(groups[name].variables), *filter(None, [groups[name].length])]
            if expected == [1] and len(shape) == 1:
                continue
            sizes = zip(shape[1:], expected, strict=False)
            if len(shape) != len(expected) + 1 or any(type(a) is int and a != b for a, b in sizes):
                raise JetgaugeError(
                    f"it gives {name!r} the shape {['jets', *expected]}, and the network {shape}"
                )

    def _run_batch(
        self, jets: Jets, pad_mode: str = "wrap", *, is_trimmed: bool = False
    ) -> dict[str, np.ndarray]:
        """The network's (J, C) `probabilities`, and its (J,) widths if it is jetgauge's."""
        size = self.fixed_batch_size or len(jets)
        max_length = int(jets.counts.max()) + MIN_PADDING if is_trimmed else MAX_LENGTH
        arrays = self.preprocessing.build_inputs(
            jets[np.arange(size) % len(jets)], pad_mode, max_length
        )
        inputs = {
            name: arrays[name].reshape(arrays[name].shape[: len(shape)])
            for name, shape in self.shapes.items()
        }
        # The exceptions of ONNX Runtime share no more specific base class.
        with add_error_context("ONNX Runtime failed", Exception):
            first, *others = self.session.run(None, inputs)
        if not isinstance(first, np.ndarray) or first.ndim > 2 or first.shape[:1] != (size,):
            raise JetgaugeError("the network's first output must have the shape (jets, classes)")
        results = {"probabilities": first.reshape(size, -1)}
        if self.preprocessing.output_names == OWN_OUTPUTS:
            names = [node.name for node in self.session.get_outputs()[1:]]
            results |= {k: x for k, x in zip(names, others, strict=True) if k in WIDTH_OUTPUTS}
        return {name: values[: len(jets)] for name, values in results.items()}

    def _compute_mu(self, probabilities: np.ndarray) -> np.ndarray:
        count, names = probabilities.shape[1], self.preprocessing.output_names
        if count == 1 and len(names) < 2 and not (self.outputs.signal or self.outputs.background):
            both = np.hstack([probabilities, 1 - probabilities.astype(np.float64)])
            return self.outputs.compute_mu(both, OWN_OUTPUTS)
        if names and len(names) != count:
            raise JetgaugeError(f"the network has {count} outputs, but {len(names)} output_names")
        return self.outputs.compute_mu(probabilities, names or [*map(str, range(count))])

    def _run_probe(self, probe: Jets, pad_mode: str, *, is_trimmed: bool = False) -> np.ndarray:
        """Jet by jet, so that each is trimmed to its own length."""
        jets = (probe[index : index + 1] for index in range(len(probe)))
        results = (self._run_batch(jet, pad_mode, is_trimmed=is_trimmed) for jet in jets)
        return np.concatenate([result["probabilities"] for result in results])

    def _allows_trimming(self, probe: Jets, expected: np.ndarray) -> bool:
        """Whether less padding gives the same outputs, which is several times faster."""
        with suppress(JetgaugeError):  # The length is fixed in the network.
            actual = self._run_probe(probe, "wrap", is_trimmed=True)
            return np.allclose(actual, expected, rtol=0, atol=PROBE_TOLERANCE)
        return False

    def _check_pad_mode(self, probe: Jets, expected: np.ndarray) -> None:
        """`preprocess.json` omits the padding's mode, which matters unless the network masks it.

        ParT's export gives NaN for a constant padding, which therefore cannot be meant.
        """
        groups = self.preprocessing.groups
        names = [x for x in self.shapes if groups[x].has_particles and not groups[x].pad_mode]
        if (
            names
            and (np.abs(self._run_probe(probe, "constant") - expected) > PROBE_TOLERANCE).any()
        ):
            raise JetgaugeError(
                "the network's output depends on its padding, which preprocess.json does not "
                f'state; add "pad_mode": "wrap" or "constant" to {", ".join(names)}, as in the '
                "data config of its training"
            )


def _open_session(path: PathLike, thread_count: int | None) -> onnxruntime.InferenceSession:
    check_seekable(path)
    if Path(path).stat().st_size > MAX_FILE_BYTES:
        raise JetgaugeError(f"an ONNX file has at most {MAX_FILE_BYTES} bytes")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised, so they need not be printed too.
    # ONNX Runtime would use every core of the node, whatever the job was given.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = thread_count or (int(threads) if threads.isdecimal() else 0)
    # From bytes, since a fingerprint would not cover weights in a second file.
    content = Path(path).read_bytes()
    with add_error_context("not a self-contained ONNX network", Exception):
        return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
