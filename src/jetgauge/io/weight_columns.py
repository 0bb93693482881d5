"""Finding the column of event weights in a user's file. Ignoring it would bias every result."""

import logging
import re
from collections.abc import Iterable

from jetgauge.io.errors import JetgaugeError

log = logging.getLogger(__name__)

# In order of precedence. They match lower-case names without separators.
WEIGHT_PATTERNS = (
    r"weight",
    r"weights|w",
    r"(mc|gen|generator|sample|jet|nominal|total)?(event|evt)?(weight|wgt)s?(nominal)?",
)


def simplify_name(name: str) -> str:
    """Return `name` in lower case and without separators."""
    return re.sub(r"[\W_]", "", name.lower())


def find_weight_column(names: Iterable[str]) -> str | None:
    """Return the one of the per-jet column `names` that holds the event weight, if any.

    Raises if several could, or if a name such as `pileup_weight` leaves it open.
    """
    keys = {name: simplify_name(name) for name in names}
    for pattern in WEIGHT_PATTERNS:
        matches = [name for name, key in keys.items() if re.fullmatch(pattern, key)]
        if len(matches) == 1:
            if pattern == WEIGHT_PATTERNS[-1]:
                log.info("using %r as the event weight", matches[0])
            return matches[0]
        if matches:
            break
    if candidates := matches or [
        name for name, key in keys.items() if re.search("weight|wgt", key)
    ]:
        raise JetgaugeError(
            f"cannot tell whether {' or '.join(map(repr, candidates[:5]))} is the event weight; "
            "store the weight to use as 'weight', with 1 for unweighted jets"
        )
    return None
