"""User-facing errors. Commands print them as one line, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class JetgaugeError(Exception):
    """Invalid input, an invalid setting or a failed training."""


@contextmanager
def add_error_context(context: object, *error_types: type[Exception]) -> Iterator[None]:
    """Prefix an error's message with `context`, usually a path.

    Applies to JetgaugeError and to `error_types`, which are re-raised as JetgaugeError.
    """
    caught_types: tuple[type[Exception], ...] = (JetgaugeError, *error_types)
    try:
        yield
    except caught_types as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise JetgaugeError(f"{context}: {cause}") from error
