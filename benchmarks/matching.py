"""Time the search for near-duplicates, and count its true and false matches.

The jets are recombined from the bundled Pythia jets: the pT values of one, the angles of another,
and a random axis and orientation. So any number of them are independent.
"""

import argparse
import time

import numpy as np

import jetgauge
from jetgauge.jets.near_duplicates import distort_signatures, find_near_duplicates
from jetgauge.jets.signatures import PADDING, UNITS, compute_signatures


def recombine_signatures(source, jet_count, generator):
    pt_source, angle_source = source[generator.integers(len(source), size=(2, jet_count))]
    angles = (angle_source - angle_source[:, :1])[..., 1:] * np.float32(UNITS[1:])
    rotation = np.exp(2j * np.pi * generator.random((jet_count, 1)))
    axis = generator.uniform(-1.7, 1.7, rotation.shape) + 2j * np.pi * generator.random(
        rotation.shape
    )
    position = angles.view(np.complex64)[..., 0] * rotation + axis
    columns = [pt_source[..., 0], position.real / UNITS[1], position.imag / UNITS[2]]
    signatures = np.stack([x.astype(np.int32).astype(np.int16) for x in columns], axis=2)
    signatures[(pt_source[..., 0] == PADDING) | (angle_source[..., 0] == PADDING)] = PADDING
    return signatures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jets", nargs="+", type=int, default=[100_000, 1_000_000])
    source = compute_signatures(jetgauge.read_jets(jetgauge.bundled("pythia")))
    generator = np.random.default_rng(1)
    find_near_duplicates(source[:100])  # Compile.
    print("| jets in each sample | second sample | matched | correctly | CPU seconds |")
    print("|--:|---|--:|--:|--:|")
    for jet_count in parser.parse_args().jets:
        references = recombine_signatures(source, jet_count, generator)
        samples = {
            "independent": recombine_signatures(source, jet_count, generator),
            "distorted copy": distort_signatures(references, generator),
        }
        for name, queries in samples.items():
            start = time.process_time()
            match, _ = find_near_duplicates(queries, references)
            seconds, correct = time.process_time() - start, (match == np.arange(jet_count)).mean()
            fractions = f"{(match >= 0).mean():.4%} | {correct:.2%}"
            print(f"| {jet_count:,} | {name} | {fractions} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
