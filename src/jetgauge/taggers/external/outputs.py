"""The score of a network with several outputs: mu = S / (S + B)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jetgauge.io.errors import JetgaugeError

OWN_OUTPUTS = ("signal", "background")  # of a network that jetgauge exported
PROBABILITY_TOLERANCE = 1e-4


@dataclass(frozen=True)
class OutputSelection:
    """The outputs that add up to S and to B, by name or index. One side defaults to the rest."""

    signal: Sequence[str] = ()
    background: Sequence[str] = ()

    def find_indices(self, names: Sequence[str]) -> tuple[list[int], list[int]]:
        """The indices into `names` of the signal and of the background outputs."""
        if not (self.signal or self.background):
            if tuple(names) == OWN_OUTPUTS:
                return [0], [1]
            # weaver's configs have no fixed order: some list the signal first, and some last.
            raise JetgaugeError(
                f"name the signal among the outputs {_list_names(names)}, with --signal-outputs "
                "or signal_outputs"
            )
        signal, background = (
            sorted({_find_index(name, names) for name in side})
            for side in (self.signal, self.background)
        )
        if shared := set(signal) & set(background):
            raise JetgaugeError(f"the output {names[min(shared)]} is both signal and background")
        others = [index for index in range(len(names)) if index not in signal + background]
        if not (others or (signal and background)):
            raise JetgaugeError(f"the outputs {_list_names(names)} are all on one side")
        return signal or others, background or others

    def compute_mu(self, probabilities: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """(J,) scores from (J, len(names)) `probabilities`."""
        signal, background = (probabilities[:, side] for side in self.find_indices(names))
        selected = np.hstack([signal, background]).astype(np.float64)
        total = selected.sum(axis=1)
        is_valid = (selected >= 0).all(axis=1) & (total <= 1 + PROBABILITY_TOLERANCE)
        if not is_valid.all():
            values = ", ".join(f"{x:.3g}" for x in selected[is_valid.argmin(), :10])
            raise JetgaugeError(
                f"the selected outputs of a jet are {values}, which are not probabilities; "
                "export the network with its softmax, and select only outputs of that"
            )
        # Both sides underflow to 0 if the network is certain of a class that is on neither.
        signal_sum = signal.sum(axis=1, dtype=np.float64)
        return np.divide(signal_sum, total, out=np.full(len(total), 0.5), where=total > 0)


def _find_index(name: str, names: Sequence[str]) -> int:
    for candidate in (name, f"label_{name}"):
        if candidate in names:
            return names.index(candidate)
    if name.isdecimal() and len(name) < 9 and int(name) < len(names):
        return int(name)
    raise JetgaugeError(f"the network has no output {name!r}; it has {_list_names(names)}")


def _list_names(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + ", ..." * (len(names) > 20)
