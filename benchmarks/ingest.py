"""Time the readers beside the libraries that read the same columns alone, each on one core.

The jets are the bundled Pythia jets, rescaled slightly in each repeat. ROOT and Parquet files have
JetClass's columns. The .npz file has EnergyFlow's layout: float64, padded and unsorted.
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import uproot

import jetgauge
from jetgauge.jets.formats.energyflow import to_padded
from jetgauge.jets.formats.jetclass import FLAG_COLUMNS
from jetgauge.jets.momenta import convert_to_cartesian
from jetgauge.jets.readers import iterate_jets

BATCH_JETS, WIDTH = 10_000, 139
FORMATS = ("root-zlib", "root-lz4", "parquet-snappy", "parquet-zstd", "npz")


def iterate_batches(jet_count):
    jets = jetgauge.read_jets(jetgauge.bundled("pythia"))[:BATCH_JETS]
    generator = np.random.default_rng(0)
    for start in range(0, jet_count, BATCH_JETS):
        yield replace(jets, pt=jets.pt * generator.uniform(0.9, 1.1))[: jet_count - start]


def create_columns(jets):
    momenta = convert_to_cartesian(jets.pt, jets.rapidity, jets.phi, None).astype(np.float32)
    columns = dict(zip(("px", "py", "pz", "energy"), momenta.T, strict=True))
    columns |= {name: (jets.kind == i).astype(np.int32) for i, name in enumerate(FLAG_COLUMNS)}
    columns["charge"] = jets.charge.astype(np.float32)
    lists = {f"part_{name}": ak.unflatten(x.copy(), jets.counts) for name, x in columns.items()}
    return lists | {"label_Tbqq": jets.label == 1, "label_QCD": jets.label == 0}


def write_file(path, file_format, jet_count):
    container, _, codec = file_format.partition("-")
    batches = iterate_batches(jet_count)
    if container == "root":
        compression = {"zlib": uproot.ZLIB, "lz4": uproot.LZ4}[codec](1)
        with uproot.recreate(path, compression=compression) as file:
            file.mktree("tree", create_columns(next(batches)))
            for jets in batches:
                file["tree"].extend(create_columns(jets))
    elif container == "parquet":
        tables = (
            ak.to_arrow_table(ak.Array(create_columns(x)), extensionarray=False) for x in batches
        )
        first = next(tables)
        with pq.ParquetWriter(path, first.schema, compression=codec) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
    else:
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("X.npy", "w", force_zip64=True) as file,
        ):
            header = {"descr": "<f8", "fortran_order": False, "shape": (jet_count, WIDTH, 4)}
            np.lib.format.write_array_header_1_0(file, header)
            for jets in batches:
                particles = to_padded(jets).astype(float)[:, ::-1]
                file.write(
                    np.pad(particles, ((0, 0), (0, WIDTH - particles.shape[1]), (0, 0))).tobytes()
                )


def iterate_blocks(path):
    with zipfile.ZipFile(path) as archive, archive.open("X.npy") as file:
        while block := file.read(2**25):
            yield block


def read_with_library(path, file_format):
    if file_format.startswith("root"):
        chunks = uproot.open(path)["tree"].iterate(
            filter_name=["part_*", "label_*"], step_size=BATCH_JETS
        )
    elif file_format.startswith("parquet"):
        chunks = pq.ParquetFile(path, pre_buffer=False).iter_batches(BATCH_JETS, use_threads=False)
    else:
        chunks = iterate_blocks(path)
    for _ in chunks:
        pass


def measure_file(path, warm_up_path, file_format):
    """Return the CPU seconds of the library, of reading and of converting, and the peak MB."""
    tasks = [
        lambda path: read_with_library(path, file_format),
        lambda path: sum(map(len, iterate_jets(path))),
        lambda path: jetgauge.convert([path], path.with_suffix(".h5")),
    ]
    seconds = []
    for task in tasks:
        task(warm_up_path)
        start = time.process_time()
        task(path)
        seconds.append(time.process_time() - start)
    peak_kb = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return *seconds, int(peak_kb) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jets", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    args = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print("| file | jets | library, s | jetgauge, s | ratio of rates | convert, s | peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for file_format in args.formats:
        for jet_count in args.jets:
            with tempfile.TemporaryDirectory() as directory:
                paths = Path(directory, "jets"), Path(directory, "warm_up")
                for path, count in zip(paths, (jet_count, 100), strict=True):
                    write_file(path, file_format, count)
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    library, ours, convert, peak = pool.apply(measure_file, (*paths, file_format))
            times = f"{library:.2f} | {ours:.2f} | {library / ours:.2f} | {convert:.2f}"
            print(f"| {file_format} | {jet_count:,} | {times} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
