"""HepMC files, and the clustering and selection of their jets."""

import bz2
import gzip
import io
import json
import lzma

import numpy as np
import pandas as pd
import pyhepmc
import pytest
from raw_inputs import (
    DATA,
    assert_same_jets,
    compute_momentum,
    format_hepmc3,
    get_convert_error,
    read_text,
    require_shared_file,
)

import jetgauge
from jetgauge.cli import main
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import ParticleType, concatenate_jets
from jetgauge.jets.events import CutFlow, Events, cluster_jets, select_leading_jets
from jetgauge.jets.formats import hepmc
from jetgauge.jets.inputs import Cuts, Input
from jetgauge.jets.momenta import convert_to_polar
from jetgauge.jets.store import read_provenance

LOOSE_CUTS = Cuts(pt=(0, 10_000), max_rapidity=10)


def create_particle(pt, rapidity, phi, pdg_id=22, status=1):
    return (*compute_momentum(pt, rapidity, phi), pdg_id, status)


EVENTS = [
    # Passes with its first two particles. A neutrino or a decayed particle would exceed 550 GeV.
    [
        create_particle(400, 0.5, 0.05, 211),
        create_particle(120, 0.6, 6.2),
        create_particle(90, 0.5, 0.1, -14),
        create_particle(90, 0.5, 0.1, 111, status=2),
        create_particle(300, 0.5, 3.0),
        (0, 0, 50, 50, 22),
    ],
    [create_particle(520, 0, 1, 12)],  # nothing visible
    [create_particle(499, 0, 1)],
    [
        create_particle(520, 0, 1),
        create_particle(600, 0, 4),
    ],  # Only the second jet is in the window.
    [create_particle(520, -1.8, 1)],
    [create_particle(510, -1.6, 2, 3112)],  # passes
]


def read_hepmc_content(tmp_path, content, **options):
    path = tmp_path / "events.dat"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return jetgauge.read_jets(Input(path, label=1, **options))


def cluster_by_brute_force(momenta, radius):
    """Return the (momentum, members) of each jet, from the definition of anti-kT."""
    active, jets = [(vector, {index}) for index, vector in enumerate(momenta)], []
    while active:
        px, py, pz, energy = np.array([vector for vector, _ in active]).T
        rapidity, phi = np.log((energy + pz) / (energy - pz)) / 2, np.arctan2(py, px)
        beam = 1 / (px**2 + py**2)
        delta_phi = np.angle(np.exp(1j * (phi[:, None] - phi)))
        pair = np.minimum.outer(beam, beam) * ((rapidity[:, None] - rapidity) ** 2 + delta_phi**2)
        distance = pair / radius**2 + np.diag(beam)
        i, j = sorted(np.unravel_index(distance.argmin(), distance.shape))
        vector, members = active.pop(j)
        if i == j:
            jets.append((vector, members))
        else:
            active[i] = (active[i][0] + vector, active[i][1] | members)
    return jets


def parse_final_states(text):
    """Yield each HepMC2 event's rows of px, py, pz, E and id, by splitting its lines."""
    for event in text.split("\nE ")[1:]:
        rows = [line.split() for line in event.splitlines() if line.startswith("P ")]
        yield np.array([[*row[3:7], row[2]] for row in rows if row[8] == "1"], float)


def test_selection_keeps_leading_jets_and_records_cut_flow(tmp_path):
    (tmp_path / "a.hepmc").write_text(format_hepmc3(EVENTS))
    assert (
        main(["convert", str(tmp_path / "a.hepmc"), "--label", "0", "-o", str(tmp_path / "a.h5")])
        == 0
    )
    jets = jetgauge.read_jets(tmp_path / "a.h5")
    assert jets.counts.tolist() == [2, 1] and jets.label.tolist() == [0, 0]
    np.testing.assert_allclose([jets.pt, jets.rapidity], [[400, 120, 510], [0.5, 0.6, -1.6]])
    assert jets.kind.tolist() == [
        ParticleType.CHARGED_HADRON,
        ParticleType.PHOTON,
        ParticleType.CHARGED_HADRON,
    ]
    assert jets.charge.tolist() == [1, 0, -1]
    cut_flow = read_provenance(tmp_path / "a.h5")["files"][0]["cut_flow"]
    assert list(cut_flow.values()) == [6, 4, 3, 2]


@pytest.mark.parametrize(
    "pdg_id", [18, 39, 51, 52, -53, 1000012, 1000022, 1000039, 4900211, 9900012]
)
def test_invisible_particles_stay_out_of_jets(tmp_path, pdg_id):
    visible = [create_particle(400, 0.5, 1, 211), create_particle(120, 0.6, 1.1, 2112)]
    invisible = [create_particle(30, 0.5, 1.05, pdg_id), create_particle(600, 0, 4, pdg_id)]
    jets = read_hepmc_content(tmp_path, format_hepmc3([visible + invisible]))
    np.testing.assert_allclose(jets.pt, [400, 120])


@pytest.mark.parametrize("pdg_id", [15, 25, 1000015, 1000021, 1000024])
def test_charged_coloured_or_undecayed_exotics_are_not_dropped(tmp_path, capfd, pdg_id):
    (tmp_path / "a").write_text(format_hepmc3([[create_particle(520, 0, 1, pdg_id)]]))
    assert f"PDG id {pdg_id}" in get_convert_error(capfd, tmp_path / "a", "--label", 1)


def test_cuts_come_from_the_options(tmp_path):
    (tmp_path / "a").write_text(format_hepmc3(EVENTS))
    options = ["--label", "1", "--radius", "0.1", "--pt", "390", "530", "--max-rapidity", "1.9"]
    assert main(["observables", str(tmp_path / "a"), *options, "-o", str(tmp_path / "a.csv")]) == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv")["pt"], [400, 499, 520, 510])


@pytest.mark.parametrize("radius", [0.4, 0.8])
def test_clustering_matches_the_definition(radius):
    rng = np.random.default_rng(1)
    counts = np.array([40, 0, 1, 60, 25, 0])
    size = counts.sum()
    polar = rng.exponential(8, size), rng.uniform(-1, 1, size), rng.uniform(-1.5, 1.5, size)
    momenta = compute_momentum(*polar, mass=0.14)
    event, jets, jet_index = cluster_jets(counts, momenta, radius, min_pt=10)
    for event_index, end in enumerate(np.cumsum(counts)):
        span = slice(end - counts[event_index], end)
        expected = [
            jet
            for jet in cluster_by_brute_force(momenta[span], radius)
            if np.hypot(*jet[0][:2]) > 10
        ]
        assert (event == event_index).sum() == len(expected)
        for vector, members in expected:
            jet = jet_index[span][min(members)]
            assert set(np.flatnonzero(jet_index[span] == jet)) == members
            np.testing.assert_allclose(jets[jet], vector)


def test_clustering_reproduces_the_fastjet_reference():
    rows = np.loadtxt(require_shared_file("public/antikt/events.hepmc3.txt"))
    reference = json.loads(
        require_shared_file("public/antikt/jet_collections_fastjet.json").read_text()
    )
    event, jets, _ = cluster_jets(np.bincount(rows[:, 0].astype(int)), rows[:, 1:], 0.4, min_pt=5)
    actual = np.column_stack(convert_to_polar(jets))
    expected = [
        (reference_event["jetid"] - 1, jet["pt"], jet["rap"], jet["phi"])
        for reference_event in reference
        for jet in reference_event["jets"]
    ]
    assert len(expected) == 772
    np.testing.assert_allclose(
        sorted(map(tuple, np.column_stack([event, actual]))), sorted(expected), atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "event_count", "nominal_index"),
    [
        ("herwig_like_pp13_minbias.hepmc2", 9, 0),
        ("last_event_issue.hepmc2", 1, 0),
        ("sherpa_like_pp13_146weights.hepmc2", 6, 144),
        ("herwig.hepmc.xz", 3, 0),
        ("sherpa.hepmc.xz", 3, 0),
    ],
)
def test_generator_files_match_reference_parser(name, event_count, nominal_index):
    path = DATA / name if name.endswith(".xz") else require_shared_file(f"public/hepmc/{name}")
    text = read_text(path)
    jets = jetgauge.read_jets(Input(path, label=1, cuts=LOOSE_CUTS))
    weights = [
        float(line.split()[13 + nominal_index])
        for line in text.splitlines()
        if line.startswith("E ")
    ]
    assert len(jets) == event_count and jets.weight.tolist() == weights
    (batch,) = hepmc.read_events(io.BytesIO(text.encode()))
    boundaries = np.cumsum(batch.counts)[:-1]
    read_back = np.split(np.column_stack([batch.momenta, batch.pdg_id]), boundaries)
    for actual, expected in zip(read_back, parse_final_states(text), strict=True):
        assert sorted(map(tuple, actual)) == sorted(map(tuple, expected))
    visible_momenta = read_back[0][~np.isin(abs(read_back[0][:, 4]), (12, 14, 16)), :4]
    _, members = max(
        cluster_by_brute_force(visible_momenta, 0.4), key=lambda jet: np.hypot(*jet[0][:2])
    )
    np.testing.assert_allclose(
        jets[:1].pt, sorted(np.hypot(*visible_momenta[list(members), :2].T))[::-1]
    )


@pytest.mark.parametrize(
    "encode",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        hepmc.zstd.compress,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        bytes.strip,
    ],
)
@pytest.mark.parametrize("version", [2, 3])
def test_compression_and_line_endings_do_not_change_jets(tmp_path, encode, version):
    text = format_hepmc3(EVENTS) if version == 3 else read_text(DATA / "sherpa.hepmc.xz")
    expected = read_hepmc_content(tmp_path, text, cuts=LOOSE_CUTS)
    assert_same_jets(
        read_hepmc_content(tmp_path, encode(text.encode()), cuts=LOOSE_CUTS), expected, 0, ignore=()
    )


def test_mev_is_converted_to_gev(tmp_path):
    assert_same_jets(
        read_hepmc_content(tmp_path, format_hepmc3(EVENTS, "MEV")),
        read_hepmc_content(tmp_path, format_hepmc3(EVENTS)),
    )
    text = read_text(DATA / "sherpa.hepmc.xz")
    scaled = read_hepmc_content(tmp_path, text.replace("U GEV", "U MEV"), cuts=LOOSE_CUTS)
    np.testing.assert_allclose(
        scaled.pt * 1000, read_hepmc_content(tmp_path, text, cuts=LOOSE_CUTS).pt
    )


@pytest.mark.parametrize("batch", [1, 2, 100])
def test_concatenated_files_are_read_at_any_batch_size(tmp_path, monkeypatch, batch):
    others = [[create_particle(pt, 0.1, 1)] for pt in (100, 200, 300)]
    texts = [
        format_hepmc3(EVENTS),
        read_text(DATA / "sherpa.hepmc.xz"),
        format_hepmc3(others, "MEV"),
    ]
    expected = concatenate_jets(
        read_hepmc_content(tmp_path, text, cuts=LOOSE_CUTS) for text in texts
    )
    monkeypatch.setattr(hepmc, "BATCH_EVENTS", batch)
    monkeypatch.setattr(hepmc, "BLOCK_BYTES", 101)
    joined = "".join([format_hepmc3([]), *texts, format_hepmc3([])])
    assert_same_jets(read_hepmc_content(tmp_path, joined, cuts=LOOSE_CUTS), expected, 0)


def test_nominal_or_named_weight_is_selected(tmp_path, capfd):
    events, weights = [EVENTS[0], EVENTS[1], EVENTS[5]], [(7, -2.5), (8, 1), (9, 0.5)]
    text = format_hepmc3(events, names=["MUR2", "Default"], weights=weights)
    assert read_hepmc_content(tmp_path, text).weight.tolist() == [-2.5, 0.5]
    assert read_hepmc_content(tmp_path, text, weight="MUR2").weight.tolist() == [7, 9]
    merged = text.replace("Default", "Weight_MERGING=0.000")
    assert read_hepmc_content(tmp_path, merged).weight.tolist() == [-2.5, 0.5]
    assert "no weight 'x'" in get_convert_error(
        capfd, tmp_path / "events.dat", "--label", 1, "--weight", "x"
    )
    (tmp_path / "odd").write_text(format_hepmc3(events, names=["up", "down"], weights=weights))
    assert "no nominal weight among ['up', 'down']" in get_convert_error(
        capfd, tmp_path / "odd", "--label", 1
    )


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress, hepmc.zstd.compress])
def test_truncation_is_detected_at_any_offset(tmp_path, capfd, version, compress):
    text = (format_hepmc3(EVENTS) if version == 3 else read_text(DATA / "sherpa.hepmc.xz")).encode()
    data = compress(text)
    lengths = [len(data) * tenth // 10 for tenth in (3, 6, 9)] + [len(data) - 4]
    truncated_files = [data[:length] for length in lengths]
    for content in [*truncated_files, compress(text[: len(text) // 2] + text)]:
        (tmp_path / "cut").write_bytes(content)
        assert "truncated" in get_convert_error(capfd, tmp_path / "cut", "--label", 1)


def format_hepmc2(events):
    """Convert with pyhepmc's writer."""
    output = io.BytesIO()
    with (
        pyhepmc.open(io.BytesIO(format_hepmc3(events).encode())) as reader,
        pyhepmc.open(output, "w", format="hepmc2") as writer,
    ):
        for event in reader:
            writer.write(event)
    return output.getvalue().decode()


@pytest.mark.parametrize("format_events", [format_hepmc2, format_hepmc3])
def test_file_without_footer_is_read_only_if_its_last_event_is_whole(format_events, capfd):
    text = format_events([EVENTS[5], EVENTS[0]]).encode()
    start, end = text.rindex(b"\nE ") + 1, text.rindex(b"HepMC::")
    for length, counts in ((start, [1]), (end, [1, 5])):
        (batch,) = hepmc.read_events(io.BytesIO(text[:length]))
        assert batch.counts.tolist() == counts
    for length in range(start + 1, end):
        with pytest.raises(JetgaugeError, match="truncated"):
            list(hepmc.read_events(io.BytesIO(text[:length])))
    with pytest.raises(JetgaugeError, match="truncated"):
        list(hepmc.read_events(io.BytesIO(text[:end]), trusted=True))
    assert not capfd.readouterr().out


@pytest.mark.parametrize(
    ("old", "new"),
    [("Asciiv3", "IO_GenEvent"), ("E 5 1 ", "E 5 2 "), ("E 0 1 7", "E 0 1 7 @ 0 0 1.5 0")],
    ids=["markers of version 3.0.0", "omitted vertex", "shifted event"],
)
def test_hepmc3_variants_give_the_same_jets(tmp_path, old, new):
    text = format_hepmc3(EVENTS)
    assert old in text
    expected = read_hepmc_content(tmp_path, text)
    assert_same_jets(read_hepmc_content(tmp_path, text.replace(old, new)), expected, 0)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("event", [1, 3])
@pytest.mark.parametrize("corrupt", [lambda line: "", lambda line: "\n" + line[:14]])
def test_corrupt_event_is_reported_by_index(tmp_path, capfd, version, event, corrupt):
    text = format_hepmc3([EVENTS[0]] * 3) if version == 3 else read_text(DATA / "sherpa.hepmc.xz")
    events = text.split("\nE ")
    line = [line for line in events[event].splitlines() if line.startswith("P ")][-1]
    events[event] = events[event].replace("\n" + line, corrupt(line))
    (tmp_path / "bad").write_text("\nE ".join(events))
    assert f"event {event - 1} is damaged" in get_convert_error(
        capfd, tmp_path / "bad", "--label", 1
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            format_hepmc3(EVENTS[1:5]),
            "events: 4, leading jet above 500 GeV: 2, below 550 GeV: 1, |y| < 1.7: 0",
        ),
        (
            format_hepmc3([EVENTS[0], [(np.nan, 0, 0, 5, 22)]]),
            "event 1 has a particle with the impossible",
        ),
        (format_hepmc3([[create_particle(520, 0, 1, 21)]]), "PDG id 21"),
        (format_hepmc3([]), "holds no events"),
        ("<LesHouchesEvents>", "not a format that jetgauge reads"),
        ("", "empty"),
    ],
    ids=range(6),
)
def test_invalid_events_are_rejected(tmp_path, capfd, text, message):
    (tmp_path / "bad.hepmc").write_text(text)
    assert message in get_convert_error(capfd, tmp_path / "bad.hepmc", "--label", 1)


def test_events_without_a_label_give_unlabelled_jets_with_event_numbers(tmp_path):
    (tmp_path / "a").write_text(format_hepmc3(EVENTS))
    jets = jetgauge.read_jets(tmp_path / "a")
    assert not jets.has_labels and jets.jet_columns["event_number"].tolist() == [0, 5]


def test_eta_cut_containment_and_max_jets_apply():
    # The fifth jet is so heavy that it passes in rapidity, and fails in eta.
    axes = (
        [compute_momentum(600, 0, 0.1)] * 4
        + [compute_momentum(600, 1.95, 0.1, mass=300)]
        + [compute_momentum(700, 0, 0.1)] * 3
    )
    near, far = compute_momentum(200, 0.3, 6.0), compute_momentum(200, 0.9, 0.1)
    inside, split = [[far] * 3, [near] * 3], [[near, near, far], [far, near, near]]
    decays = np.array([inside, split, inside[::-1], split, inside, inside, inside, inside])
    events = Events(np.ones(8, int), np.array(axes), np.full(8, 130), np.arange(8.0), decays)
    cut_flow = CutFlow()
    jets = concatenate_jets(
        select_leading_jets([events] * 2, Cuts(0.8, (500, 1000), 2, 2), 1, cut_flow, max_jets=3)
    )
    assert jets.weight.tolist() == [0, 2, 5]
    assert list(cut_flow.values()) == [6, 6, 6, 6, 5, 3]


@pytest.mark.parametrize("name", ["herwig", "sherpa"])
@pytest.mark.parametrize("unit", ["GEV", "MEV"])
@pytest.mark.parametrize("file_format", ["hepmc2", "hepmc3"])
def test_final_states_match_pyhepmc(tmp_path, name, unit, file_format):
    (tmp_path / "original").write_text(
        read_text(DATA / f"{name}.hepmc.xz").replace("U GEV", f"U {unit}")
    )
    with (
        pyhepmc.open(tmp_path / "original", format="hepmc2") as reader,
        pyhepmc.open(tmp_path / "copy", "w", format=file_format, precision=16) as writer,
    ):
        events = list(reader)
        for event in events:
            writer.write(event)
    (batch,) = hepmc.read_events(io.BytesIO((tmp_path / "copy").read_bytes()))
    rows = np.split(np.column_stack([batch.pdg_id, batch.momenta]), np.cumsum(batch.counts)[:-1])
    scale = {"GEV": 1, "MEV": 1000}[unit]
    for actual, event in zip(rows, events, strict=True):
        final = [particle for particle in event.particles if particle.status == 1]
        expected = [[x.pid, *(value / scale for value in x.momentum)] for x in final]
        assert len(expected) > 30 and sorted(actual.tolist()) == sorted(expected)
    np.testing.assert_allclose(batch.weight, [event.weights[0] for event in events])
    (trusted,) = hepmc.read_events(io.BytesIO((tmp_path / "original").read_bytes()), trusted=True)
    np.testing.assert_array_equal([trusted.counts, trusted.weight], [batch.counts, batch.weight])
