"""Checksum-verified download of a published file, which retries and resumes."""

import hashlib
import logging
import time
from http import HTTPStatus
from pathlib import Path

import requests
from tqdm import tqdm

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike, remove_partial_files, write_atomically

log = logging.getLogger(__name__)

TIMEOUT = 120  # seconds without a response from the server
RETRY_DELAYS = (1, 4, 15, 60)  # seconds, after attempts in a row that received nothing new
CHUNK_BYTES = 2**16
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


def download_file(url: str, checksum: str, output: PathLike) -> None:
    """Download `url` to `output` atomically, unless `output` exists and matches `checksum`.

    `checksum` is ALGORITHM:DIGEST.
    """
    with add_error_context(url, OSError):
        if Path(output).is_file() and _matches_checksum(Path(output), checksum):
            return
        remove_partial_files(output, modified_before=time.time() - 2 * TIMEOUT)
        with write_atomically(output) as partial_path:
            _download_with_retries(url, partial_path)
            if not _matches_checksum(partial_path, checksum):
                raise JetgaugeError(
                    f"its checksum is not the published one ({checksum}); the download is "
                    "truncated or is a different file"
                )


def _matches_checksum(path: Path, checksum: str) -> bool:
    algorithm, _, digest = checksum.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == digest


def _download_with_retries(url: str, path: Path) -> None:
    path.touch()
    delays, largest_size = iter(RETRY_DELAYS), 0
    while True:
        try:
            return _append_remainder(url, path)
        except requests.HTTPError as error:
            cause = str(error).partition(" for url")[0]
            if error.response is None or error.response.status_code not in TRANSIENT_STATUSES:
                raise JetgaugeError(cause) from error
        except requests.exceptions.ChunkedEncodingError:
            cause = "the download broke off before it was complete; run again"
        except requests.RequestException as error:
            cause = (
                f"no connection ({type(error).__name__}); set mirror to a directory or another URL"
            )
        if (size := path.stat().st_size) > largest_size:
            delays, largest_size = iter(RETRY_DELAYS), size
        if (delay := next(delays, None)) is None:
            raise JetgaugeError(cause)
        log.info("%s; trying again in %g s", cause.partition(";")[0], delay)
        time.sleep(delay)


def _append_remainder(url: str, path: Path) -> None:
    start = path.stat().st_size
    # A range counts the bytes of the file itself only if it is sent uncompressed.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            start = 0  # The server ignores ranges.
        length = response.headers.get("Content-Length")
        total = start + int(length) if length else None
        with (
            path.open("ab" if start else "wb") as file,
            tqdm(total=total, initial=start, unit="B", unit_scale=True) as progress,
        ):
            for chunk in response.iter_content(CHUNK_BYTES):
                progress.update(file.write(chunk))
