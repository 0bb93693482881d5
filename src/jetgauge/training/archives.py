"""Writing and verified reading of `torch.save` files: models, surrogates and checkpoints.

Such a file is a zip archive. Its comment holds the SHA-256 of the archive without that comment.
"""

import hashlib
import io
import pickle
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike, write_atomically

CHECKSUM_MARKER = b"jetgauge sha256 "
COMMENT_LENGTH = len(CHECKSUM_MARKER) + 64
# What zipfile and torch.load raise for a damaged file.
DAMAGE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, UserWarning),
    *(RuntimeError, EOFError, LookupError, ValueError, OverflowError, OSError),
)


def _create_comment(body: bytes | memoryview) -> bytes:
    """The last two fields of an archive that starts with `body`: a length and the comment."""
    digest = hashlib.sha256(body).hexdigest().encode()
    return COMMENT_LENGTH.to_bytes(2, "little") + CHECKSUM_MARKER + digest


def write_checkpoint(content: Any, path: PathLike) -> None:
    import torch  # Lazy, because jobs that need no torch import `resume`.

    buffer = io.BytesIO()
    torch.save(content, buffer)
    body = buffer.getbuffer()[:-2]  # without the length of its empty comment
    with write_atomically(path) as partial, partial.open("wb") as file:
        file.write(body)
        file.write(_create_comment(body))


def read_checkpoint(path: PathLike) -> Any:
    """Read the tensors and plain values of an undamaged file, without executing code from it."""
    import torch

    data = Path(path).read_bytes()
    try:
        if data[-COMMENT_LENGTH:].startswith(CHECKSUM_MARKER):
            if not data.endswith(_create_comment(memoryview(data)[: -COMMENT_LENGTH - 2])):
                raise JetgaugeError("the file is damaged: its checksum does not match")
        elif data.startswith(b"PK"):
            data = _copy_verified_entries(data)
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except DAMAGE_ERRORS as error:
        raise JetgaugeError(
            f"not a whole jetgauge model file (reading it raised {type(error).__name__})"
        ) from error


def _copy_verified_entries(data: bytes) -> bytes:
    """A new archive of the entries, whose CRCs zipfile checks and torch.load does not.

    torch.load then cannot interpret a damaged directory differently from zipfile.
    """
    copy = io.BytesIO()
    with (
        warnings.catch_warnings(action="error"),  # zipfile only warns of some damage.
        zipfile.ZipFile(io.BytesIO(data)) as source,
        zipfile.ZipFile(copy, "w") as target,
    ):
        for entry in source.infolist():
            target.writestr(entry.filename, source.read(entry))
    return copy.getvalue()
