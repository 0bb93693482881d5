"""What a training reports after each epoch: its curves so far, and its speed.

The speed stays out of the model and its curves, so that a repeat gives identical files.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from jetgauge.io.files import PathLike

_record: ContextVar[tuple[PathLike | None, list[float]] | None] = ContextVar("epochs", default=None)


@contextmanager
def record_epochs(curves_path: PathLike | None = None) -> Iterator[list[float]]:
    """Yield a list that gains the jets/s of each epoch in the block, and update `curves_path`."""
    rates: list[float] = []
    token = _record.set((curves_path, rates))
    try:
        yield rates
    finally:
        _record.reset(token)


def report_epoch(curves: list[dict[str, float]], jets_per_second: float) -> None:
    import pandas as pd  # Lazy, because every job imports this module.

    from jetgauge.io.tables import write_csv

    curves_path, rates = _record.get() or (None, [])
    rates.append(jets_per_second)
    if curves_path:
        write_csv(pd.DataFrame(curves), curves_path)
