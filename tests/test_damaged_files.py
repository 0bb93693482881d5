"""A damaged HDF5 file gives the values that were written, or a one-line error."""

import lzma
import os
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

import jetgauge
from jetgauge.io import hdf5
from jetgauge.io.columns import VERSIONS, read_columns, write_columns
from jetgauge.jets import store
from jetgauge.jets.container import JET_FIELDS, PARTICLE_FIELDS

DAMAGE_COUNT = 200
COLUMNS = {"id": np.arange(900, dtype=np.uint64), "mu": np.linspace(0, 1, 1800).reshape(2, 900)}


def read_version_1_content(name):
    return lzma.decompress((Path(__file__).parent / f"data/v1/{name}.h5.xz").read_bytes())


def read_jet_arrays(path):
    jets = jetgauge.read_jets(path)
    return {name: getattr(jets, name) for name in ("offsets", *JET_FIELDS, *PARTICLE_FIELDS)}


def iterate_damaged_contents(content, offsets):
    """Yield copies with a flipped bit, 8 or 4,096 zeros, random bytes, or the end removed."""
    rng = np.random.default_rng(0)
    for offset in rng.choice(offsets, DAMAGE_COUNT):
        flipped = bytes([content[offset] ^ 1 << int(rng.integers(8))])
        patch = (flipped, bytes(8), bytes(4096), rng.bytes(16), None)[rng.integers(5)]
        if patch is None:
            yield content[:offset]
        else:
            yield (content[:offset] + patch + content[offset + len(patch) :])[: len(content)]


def count_detected_damage(path, read, offsets=None):
    """Assert that each damaged copy of `path` gives equal values or an error; count the errors."""
    content, expected, error_count = path.read_bytes(), read(path), 0
    for damaged in iterate_damaged_contents(content, len(content) if offsets is None else offsets):
        path.write_bytes(damaged)
        try:
            actual = read(path)
        except jetgauge.JetgaugeError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            error_count += 1
        else:
            np.testing.assert_equal(actual, expected)
    return error_count


def list_metadata_offsets(path):
    """Return the offsets of the non-zero bytes outside the datasets' values."""
    is_metadata = np.frombuffer(path.read_bytes(), np.uint8) != 0

    def exclude_values(_, item):
        if isinstance(item, h5py.Dataset) and item.chunks:
            for chunk in map(item.id.get_chunk_info, range(item.id.get_num_chunks())):
                is_metadata[chunk.byte_offset :][: chunk.size] = False
        elif isinstance(item, h5py.Dataset):
            is_metadata[item.id.get_offset() :][: item.id.get_storage_size()] = False

    with h5py.File(path) as file:
        file.visititems(exclude_values)
    return np.flatnonzero(is_metadata)


@pytest.mark.parametrize("format_name", VERSIONS)
def test_damaged_columns_are_detected(format_name, tmp_path):
    write_columns(path := tmp_path / "columns.h5", format_name, COLUMNS, {"seed": 1})
    np.testing.assert_equal(read_columns(path, format_name), (COLUMNS, {"seed": 1}))
    assert count_detected_damage(path, lambda path: read_columns(path, format_name)) > 150


def test_damaged_store_is_detected(real_jets, tmp_path):
    store.write_store(path := tmp_path / "jets.h5", [real_jets], {})
    assert count_detected_damage(path, read_jet_arrays) > 150


def test_damaged_version_1_store_is_detected(tmp_path):
    (path := tmp_path / "jets.h5").write_bytes(read_version_1_content("jets"))
    metadata = list_metadata_offsets(path)
    # A third of the damage is anywhere. The chunks have checksums, but the metadata has none.
    offsets = np.r_[
        metadata, np.linspace(0, path.stat().st_size - 1, len(metadata) // 2, dtype=int)
    ]
    assert count_detected_damage(path, read_jet_arrays, offsets) > 80


def test_version_1_store_with_empty_chunk_index_is_rejected(tmp_path):
    content = bytearray(read_version_1_content("jets"))
    (path := tmp_path / "jets.h5").write_bytes(content)
    with h5py.File(path) as file:
        address = file["jets/label"].id.get_chunk_info(0).byte_offset.to_bytes(8, "little")
    # A B-tree node has its number of entries 6 bytes after its signature.
    content[content.rindex(b"TREE", 0, content.index(address)) + 6] = 0
    path.write_bytes(content)
    with h5py.File(path) as file:
        assert not file["jets/label"][:].any()
    with pytest.raises(jetgauge.JetgaugeError, match="damaged: jets/label"):
        store.read_jet_fields(path)


def test_version_1_column_without_address_is_rejected(tmp_path):
    content = read_version_1_content("scores")
    (path := tmp_path / "scores.h5").write_bytes(content)
    with h5py.File(path) as file:
        layout = np.array([file["mu"].id.get_offset(), file["mu"].nbytes], "<u8").tobytes()
    path.write_bytes(content.replace(layout, bytes(8) + layout[8:]))
    with pytest.raises(jetgauge.JetgaugeError, match="damaged"):
        read_columns(path, "scores")


def test_version_1_file_with_zeroed_string_heap_is_rejected(tmp_path):
    content = bytearray(read_version_1_content("scores"))
    start = content.index(b"GCOL") + 16
    content[start : start + 512] = bytes(512)
    (path := tmp_path / "scores.h5").write_bytes(content)
    with pytest.raises(jetgauge.JetgaugeError, match="invalid heap"):
        read_columns(path, "scores")


def test_file_is_ordinary_hdf5_with_documented_trailer(tmp_path):
    write_columns(path := tmp_path / "scores.h5", "scores", COLUMNS, {})
    content = path.read_bytes()
    assert content.startswith(b"\x89HDF\r\n\x1a\n")
    checksum = zlib.crc32(content[:-20]).to_bytes(4, "little")
    assert content[-20:] == b"jetgauge crc32\r\n" + checksum
    with h5py.File(path, "r+") as file:
        np.testing.assert_array_equal(file["mu"], COLUMNS["mu"])
        file["mu"][0, 0] = 0.5
    with pytest.raises(jetgauge.JetgaugeError, match="damaged or was modified"):
        read_columns(path, "scores")


def test_file_is_verified_once_and_again_after_modification(real_jets, tmp_path, monkeypatch):
    store.write_store(path := tmp_path / "jets.h5", [real_jets], {})
    block_sizes, compute_crc32 = [], zlib.crc32

    def record_block(block, checksum):
        block_sizes.append(len(block))
        return compute_crc32(block, checksum)

    monkeypatch.setattr(hdf5, "TIMESTAMP_RESOLUTION", 0)
    monkeypatch.setattr(zlib, "crc32", record_block)
    offsets = store.read_offsets(path)
    for start in range(5):
        list(store.read_ranges(path, offsets, [slice(start, start + 1)]))
    assert sum(block_sizes) == path.stat().st_size - 20
    with path.open("r+b") as file:
        file.write(b"x")
    os.utime(path, (0, 0))
    with pytest.raises(jetgauge.JetgaugeError, match="checksum does not match"):
        store.read_offsets(path)
