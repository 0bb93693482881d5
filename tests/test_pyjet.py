"""fastjet against pyjet 1.9, which the resilience paper used: `make test-pyjet`."""

import json
import subprocess
from itertools import islice

import numpy as np
import pytest
from raw_inputs import REPOSITORY

from jetgauge.generators import pythia
from jetgauge.generators.request import Request
from jetgauge.jets.events import cluster_jets


@pytest.mark.pyjet
@pytest.mark.parametrize(("process", "channel"), [("quark_gluon", "gluon"), ("top_qcd", "top")])
def test_clustering_matches_pyjet(tmp_path, process, channel):
    request, jet_count = Request("pythia", process), 0
    for events in islice(pythia.generate_events(request, None, channel, 1), 3):
        boundaries, radius = np.cumsum(events.counts)[:-1], request.jet_cuts.radius
        momenta = [event.tolist() for event in np.split(events.momenta, boundaries)]
        command = [REPOSITORY / ".venv/pyjet/bin/python", REPOSITORY / "tests/pyjet_jets.py"]
        payload = json.dumps({"events": momenta, "radius": radius, "min_pt": 5})
        subprocess.run([*command, tmp_path / "jets.json"], input=payload, text=True, check=True)
        pyjet_jets = json.loads((tmp_path / "jets.json").read_text())
        jet_index = cluster_jets(events.counts, events.momenta, radius, min_pt=5)[2]
        for event_jet_index, expected in zip(
            np.split(jet_index, boundaries), pyjet_jets, strict=True
        ):
            actual = [
                np.flatnonzero(event_jet_index == jet).tolist()
                for jet in set(event_jet_index) - {-1}
            ]
            assert sorted(actual) == sorted(expected)
            jet_count += len(actual)
    print(f"{jet_count} jets agree")
    assert jet_count > 1000
