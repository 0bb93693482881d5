"""Runs in pyjet's environment: reads events as JSON, writes their jets as particle indices."""

import json
import sys
from pathlib import Path

import numpy as np
import pyjet

VECTOR_DTYPE = [(name, "f8") for name in ("E", "px", "py", "pz")] + [("index", "i8")]

request, event_jets = json.load(sys.stdin), []
for momenta in request["events"]:
    rows = np.array([(e, px, py, pz, i) for i, (px, py, pz, e) in enumerate(momenta)], VECTOR_DTYPE)
    sequence = pyjet.cluster(rows, R=request["radius"], p=-1, ep=True)
    jets = sequence.inclusive_jets(ptmin=request["min_pt"])
    event_jets.append(
        [sorted(int(particle.index) for particle in jet.constituents()) for jet in jets]
    )
Path(sys.argv[1]).write_text(json.dumps(event_jets))
