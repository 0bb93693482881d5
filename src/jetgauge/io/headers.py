"""The format name and version that identify each file that jetgauge writes."""

from collections.abc import Mapping
from typing import Any

from jetgauge.io.errors import JetgaugeError


def create_format_header(format_name: str, version: int) -> dict[str, Any]:
    return {"format": f"jetgauge {format_name}", "format_version": version}


def check_format_header(header: Mapping[str, Any], format_name: str, version: int) -> None:
    """Raise unless `header` declares `format_name`, with a version of at most `version`."""
    if header.get("format") != create_format_header(format_name, version)["format"]:
        raise JetgaugeError(
            f"not a jetgauge {format_name} file (its format is {header.get('format')!r})"
        )
    if header["format_version"] > version:
        raise JetgaugeError(
            f"{format_name} format {header['format_version']} is newer than this release reads "
            f"({version}); upgrade jetgauge"
        )
