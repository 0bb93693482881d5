"""Binned jets, and the limit paper's published files."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from raw_inputs import assert_same_jets, get_convert_error

import jetgauge
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.cells import bin_jets, fit_grid
from jetgauge.jets.container import concatenate_jets
from jetgauge.jets.features import compute_particle_features
from jetgauge.jets.inputs import Input
from jetgauge.jets.store import write_store
from jetgauge.studies.limit.tables.limit_published import write_tables

PT_EDGES, ANGLE_EDGES = np.linspace(-0.7602971186, 6.9062547684, 40), np.linspace(-0.8, 0.8, 30)


def test_binning_matches_reference_loop(real_jets):
    grid, jets = fit_grid(real_jets), real_jets[:50]
    assert (grid.radius, grid.size) == (0.4, 39_401)
    binned, axes = bin_jets(grid, jets, 30), jetgauge.observables(jets)
    pt_edges, angle_edges = np.linspace(*grid.log_pt, 40), np.linspace(-0.4, 0.4, 30)

    def get_bin_centres(values, edges):
        return edges[0] + (np.digitize(values, edges) - 0.5) * (edges[1] - edges[0])

    for index, axis in enumerate(axes.itertuples()):
        jet, actual = jets[index : index + 1], binned[index : index + 1]
        delta_phi = np.angle(np.exp(1j * (jet.phi - axis.phi)))
        angles = (
            get_bin_centres(values, angle_edges)
            for values in (jet.rapidity - axis.rapidity, delta_phi)
        )
        expected = sorted(
            zip(-np.exp(get_bin_centres(np.log(jet.pt), pt_edges)), *angles, strict=True)
        )
        np.testing.assert_allclose(
            np.column_stack([-actual.pt, actual.rapidity, actual.phi]), expected[:30], atol=1e-9
        )


def test_fitted_radius_scales_with_jet_size(real_jets):
    grid = fit_grid(real_jets)
    binned = bin_jets(grid, real_jets, 128)
    wide = replace(binned, rapidity=2 * binned.rapidity, phi=2 * binned.phi, grid=None)
    assert fit_grid(wide).radius == 0.8 and fit_grid(wide, 1.0).radius == 1
    assert fit_grid(binned) == grid


def test_binned_jets_keep_their_axis(tmp_path, real_jets):
    grid = fit_grid(real_jets)
    leading = bin_jets(grid, real_jets, 1)
    assert_same_jets(bin_jets(grid, bin_jets(grid, real_jets, 128), 1), leading, 0, ignore=())
    write_store(tmp_path / "jets.h5", [leading[:100], leading[100:]], {})
    stored = jetgauge.read_jets(tmp_path / "jets.h5")
    assert stored.grid == grid and not stored.has_particle_ids
    features, _ = compute_particle_features(stored, 1, particle_ids=False)
    np.testing.assert_array_equal(features[:, :2], np.column_stack([leading.rapidity, leading.phi]))
    assert features[:, 2].max() > 0 and concatenate_jets([leading, real_jets]).grid is None


def write_discretised(path, rows, **options):
    names = [f"{axis}_{slot}" for slot in range(len(rows[0]) // 3) for axis in ("PT", "Eta", "Phi")]
    pd.DataFrame(np.array(rows, np.int16), columns=names).to_hdf(path, key="discretized", **options)
    pd.DataFrame(np.zeros((len(rows), 6))).to_hdf(path, key="raw")
    return path


@pytest.mark.parametrize("options", [{}, {"format": "table"}, {"complevel": 9}])
def test_published_bins_map_to_cell_centres(tmp_path, monkeypatch, options):
    single_particle = [0, 0, 0, *[-1] * 6]  # a valid cell, which the paper's code treats as padding
    rows = [[30, 16, 15, 35, 15, 14, 30, 2, 30], single_particle, single_particle]
    path = write_discretised(tmp_path / "samples__trunc_5000.h5", rows, **options)
    monkeypatch.setattr(pickle, "loads", None)
    jetgauge.convert([Input(path, label=1)], tmp_path / "jets.h5")
    jets = jetgauge.read_jets(tmp_path / "jets.h5")
    assert jets.counts.tolist() == [3, 1, 1] and jets.grid.radius == 0.8 and jets.label.all()
    assert np.digitize(np.log(jets.pt), PT_EDGES).tolist() == [35, 30, 30, 0, 0]
    assert np.digitize(jets.rapidity, ANGLE_EDGES).tolist() == [15, 2, 16, 0, 0]
    assert np.digitize(jets.phi, ANGLE_EDGES).tolist() == [14, 30, 15, 0, 0]
    assert jets.rapidity[0] == pytest.approx(0, abs=1e-12)


def test_invalid_published_jets_are_rejected(tmp_path, capfd):
    valid_row = [5, 5, 5]
    assert not jetgauge.read_jets(write_discretised(tmp_path / "a.h5", [valid_row])).has_labels
    for name, invalid_row in (("b", [41, 0, 0]), ("c", [3, -1, 2]), ("d", [-1, -1, -1])):
        path = write_discretised(tmp_path / f"{name}.h5", [valid_row, invalid_row])
        assert "jet 1 is empty, or has a bin outside" in get_convert_error(
            capfd, path, "--label", 0
        )
    overlapping = [
        Input(write_discretised(tmp_path / f"{n}.h5", [valid_row] * n), 1) for n in (2, 3)
    ]
    with pytest.raises(JetgaugeError, match="share a seed"):
        jetgauge.convert(overlapping, tmp_path / "jets.h5")


def test_published_likelihoods_are_validated_and_give_auc(tmp_path):
    def write_likelihoods(name, probs, counts=(3, 4, 5)):
        np.savez(tmp_path / name, probs=probs, n_const=counts)
        return [str(tmp_path / f"{name}.npz")]

    files = [write_likelihoods("ss", [-1, -2, -9]), write_likelihoods("sb", [-5, -np.inf, -8])]
    files += [write_likelihoods("bs", [-7, -7, -7]), write_likelihoods("bb", [-1, -2, -7])]
    write_tables(*files, tmp_path / "table.csv")
    assert pd.read_csv(tmp_path / "table.csv")["auc"][0] == pytest.approx(8 / 9)
    for invalid_file, message in (
        (write_likelihoods("other", [-1, -2, -3], (3, 4, 6)), "not of the same jets"),
        (write_likelihoods("nan", [-1, np.nan, -3]), r"nan\.npz: probs must hold"),
        (write_likelihoods("code", np.array([print] * 3)), r"code\.npz: .*allow_pickle"),
    ):
        with pytest.raises(JetgaugeError, match=message):
            write_tables(*files[:3], invalid_file, tmp_path / "table.csv")
