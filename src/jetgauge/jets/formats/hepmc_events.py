"""The text of one HepMC event: its final state, and whether it is complete.

pyhepmc reads an event's units and weights only. It would spend most of its time on the history,
reject a vertex that HepMC3's own writer omits, and print debug lines that cannot be turned off.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyhepmc

FIELD = rb" \S++"
ID_AND_MOMENTUM = rb" (\S++ \S++ \S++ \S++ \S++)"
# A HepMC2 vertex line counts its orphan incoming particles and its outgoing particles.
VERTEX_PATTERN = re.compile(rb"\nV" + 6 * FIELD + rb" (\d++) (\d++)")
METADATA_PATTERN = re.compile(rb"\n[NUW] [^\n]*+")
BODY_PATTERN = re.compile(rb"\n[PV] ")


@dataclass(frozen=True)
class Dialect:
    start_marker: bytes
    reader_class: Any
    count_indices: tuple[int, ...]  # of the vertex and particle counts in an event's first line
    particle_pattern: re.Pattern[bytes]  # a particle's line with all its required fields
    final_particle_pattern: re.Pattern[bytes]  # captures the id and momentum if the status is 1

    def strip_particles(self, text: bytes) -> bytes:
        """Return the event `text` as an empty event with the same units and weights."""
        head = BODY_PATTERN.split(text, maxsplit=1)[0]
        fields = _split_first_line(head)
        fields = [b"0" if i in self.count_indices else field for i, field in enumerate(fields)]
        return b"".join([b"\n", b" ".join(fields), *METADATA_PATTERN.findall(head)])

    def is_complete(self, text: bytes) -> bool:
        """Whether the event `text` has a whole line for each particle that it declares."""
        fields = _split_first_line(text)
        counts = [int(x) for i, x in enumerate(fields) if i in self.count_indices and x.isdigit()]
        if len(counts) < len(self.count_indices):
            return False
        particle_count = counts[-1]
        if self is HEPMC2:
            vertices = VERTEX_PATTERN.findall(text)
            if len(vertices) != counts[0]:
                return False
            particle_count = sum(int(count) for vertex in vertices for count in vertex)
        return particle_count == text.count(b"\nP ") == len(self.particle_pattern.findall(text))

    def parse_final_state(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Return the (P, 4) px, py, pz and E in the event's units, and the (P,) PDG ids."""
        lines = self.final_particle_pattern.findall(text)
        rows = np.loadtxt(lines, ndmin=2) if lines else np.empty((0, 5))
        return rows[:, 1:], rows[:, 0].astype(np.int32)


# P barcode id px py pz E mass status theta phi end_vertex flow_count
HEPMC2 = Dialect(
    b"HepMC::IO_GenEvent-START_EVENT_LISTING",
    pyhepmc.io.ReaderAsciiHepMC2,
    (8,),
    re.compile(rb"\nP" + 12 * FIELD),
    re.compile(rb"\nP" + FIELD + ID_AND_MOMENTUM + FIELD + rb" 1 "),
)
# P index parent id px py pz E mass status
HEPMC3 = Dialect(
    b"HepMC::Asciiv3-START_EVENT_LISTING",
    pyhepmc.io.ReaderAscii,
    (2, 3),
    re.compile(rb"\nP" + 9 * FIELD),
    re.compile(rb"\nP" + 2 * FIELD + ID_AND_MOMENTUM + FIELD + rb" 1(?!\S)"),
)


def detect_dialect(text: bytes) -> Dialect:
    """The event decides, since version 3.0.0 wrote HepMC3 events under HepMC2's markers."""
    fields = _split_first_line(text)
    return HEPMC3 if fields[4:5] in ([], [b"@"]) else HEPMC2


def _split_first_line(text: bytes) -> list[bytes]:
    """`text` starts with a newline."""
    return text[1:].partition(b"\n")[0].split()
