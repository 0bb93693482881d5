"""The search for near-duplicate jets, with a fixed number of comparisons for each jet and round.

Each round puts the particles into the cells of a randomly shifted grid, sorts the jets by a
MinHash of their cells, and compares the jets that end up adjacent. Planted copies measure how many
true copies the rounds have found, so crowded samples get more rounds.
"""

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.compilation import compile_kernel
from jetgauge.jets.signatures import (
    PADDING,
    SIGNATURE_PARTICLES,
    UNITS,
    compute_evidence,
    count_particles,
)

MIN_EVIDENCE = 18.0
MIN_PARTICLES = 4  # Jets with fewer coincide by chance.
CELL_SHIFTS = (9, 7, 10)  # cells of 0.51 in ln pT, 0.13 in rapidity and 0.10 in phi
KEY_CELLS, CELL_BITS = 5, 12
NEIGHBOUR_COUNT = 3
MASK_WORDS, MIN_SHARED_FRACTION = 4, 0.5
PROBE_COUNT, TARGET_RECALL, MIN_RECALL = 500, 0.995, 0.9
MIN_ROUNDS, MAX_ROUNDS = 16, 100


def find_near_duplicates(
    queries: np.ndarray, references: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's (Q,) best match, or -1, and its (Q,) evidence.

    Both arguments are signatures. The matches are indices into `references`, or without those,
    the indices of earlier queries.
    """
    pool = queries if references is None else references
    if not len(queries) or not len(pool):
        return np.full(len(queries), -1), np.zeros(len(queries))
    generator = np.random.default_rng(0)
    originals = pool[generator.choice(len(pool), min(PROBE_COUNT, len(pool)), replace=False)]
    probes = distort_signatures(originals, generator)
    probes = probes[_compare_pairs(probes, originals) > MIN_EVIDENCE]
    signatures = np.concatenate([pool, probes] if references is None else [pool, queries, probes])
    first_query, first_probe = 0 if references is None else len(pool), len(signatures) - len(probes)
    match, evidence = np.full(len(signatures), -1), np.full(len(signatures), MIN_EVIDENCE)
    for round_index in range(MAX_ROUNDS):
        keys, masks = _compute_keys(signatures, generator.integers(2**62, size=4))
        order = np.argsort(keys)
        pairs = _list_candidates(
            keys[order], masks.take(order, axis=0), order, len(pool), first_query
        )
        _update_matches(signatures, pairs, match, evidence)
        recall = (match[first_probe:] >= 0).mean() if len(probes) else 1.0
        if round_index + 1 >= MIN_ROUNDS and recall >= TARGET_RECALL:
            break
    if recall < MIN_RECALL:
        raise JetgaugeError(
            f"cannot decide which jets are copies: they are so alike that the search finds only "
            f"{recall:.0%} of planted copies. Name an event_number in the column mapping"
        )
    return match[first_query:first_probe], evidence[first_query:first_probe]


def distort_signatures(signatures: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return copies that are scaled by 5%, smeared by 0.01 and thinned by 10%."""
    noise = generator.normal(size=signatures.shape) * [0, 0.01, 0.01] + [0.05, 0, 0]
    copies = (signatures + np.rint(noise / UNITS).astype(np.int64)).astype(np.int16)
    is_lost = (signatures[..., 0] == PADDING) | (generator.random(signatures.shape[:2]) < 0.1)
    copies[is_lost] = PADDING
    return np.take_along_axis(copies, np.argsort(is_lost, axis=1, kind="stable")[..., None], axis=1)


@compile_kernel
def _compare_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    evidence = np.zeros(len(first))
    for i in range(len(first)):
        if min(count_particles(first[i]), count_particles(second[i])) >= MIN_PARTICLES:
            evidence[i] = compute_evidence(first[i], second[i])
    return evidence


@compile_kernel
def _compute_keys(signatures: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (J,) keys, and (J, MASK_WORDS) Bloom filters of the jets' cells.

    A key has CELL_BITS from each of the KEY_CELLS smallest hashes of a jet's cells.
    """
    keys, hashes = np.zeros(len(signatures), np.int64), np.empty(SIGNATURE_PARTICLES, np.int64)
    masks = np.zeros((len(signatures), MASK_WORDS), np.int64)
    for jet in range(len(signatures)):
        count = count_particles(signatures[jet])
        if count < MIN_PARTICLES:
            continue
        for i in range(count):
            value = seeds[3]
            for axis in range(3):
                cell = (signatures[jet, i, axis] + seeds[axis] & 0xFFFF) >> CELL_SHIFTS[axis]
                value = (value ^ value >> 29 ^ cell) * 0x2545F4914F6CDD1D
            hashes[i] = value >> 16 & 2**46 - 1
            masks[jet, (value >> 46) % MASK_WORDS] |= 1 << (value >> 40 & 63)
        previous = -1
        for _ in range(KEY_CELLS):
            smallest = 2**46
            for i in range(count):
                smallest = min(smallest, hashes[i] if hashes[i] > previous else 2**46)
            keys[jet] = keys[jet] << CELL_BITS | smallest >> 16 & 2**CELL_BITS - 1
            previous = smallest
    return keys, masks


@compile_kernel
def _count_shared_bits(first: np.ndarray, second: np.ndarray) -> int:
    count = 0
    for word in range(MASK_WORDS):
        bits = first[word] & second[word]
        bits -= bits >> 1 & 0x5555555555555555  # Sum the bits in pairs, nibbles and bytes.
        bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333)
        count += (bits + (bits >> 4) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56
    return count


@compile_kernel
def _list_candidates(
    keys: np.ndarray, masks: np.ndarray, order: np.ndarray, pool_count: int, first_query: int
) -> np.ndarray:
    """Return (N, 2) queries and references that are adjacent in `order` and share many cells.

    `keys` and `masks` are sorted already, so this reads memory in sequence.
    """
    pairs, pair_count = np.empty((NEIGHBOUR_COUNT * len(order), 2), np.int64), 0
    for i in range(len(order)):
        for j in range(i + 1, min(i + 1 + NEIGHBOUR_COUNT, len(order))):
            if not keys[i] or (keys[i] ^ keys[j]) >> (KEY_CELLS - 2) * CELL_BITS:
                break
            reference, query = min(order[i], order[j]), max(order[i], order[j])
            if reference < pool_count and query >= first_query:
                size = min(
                    _count_shared_bits(masks[i], masks[i]), _count_shared_bits(masks[j], masks[j])
                )
                if _count_shared_bits(masks[i], masks[j]) >= MIN_SHARED_FRACTION * size:
                    pairs[pair_count, 0], pairs[pair_count, 1] = query, reference
                    pair_count += 1
    return pairs[:pair_count]


@compile_kernel
def _update_matches(
    signatures: np.ndarray, pairs: np.ndarray, match: np.ndarray, evidence: np.ndarray
) -> None:
    for query, reference in pairs:
        if match[query] != reference:
            value = compute_evidence(signatures[query], signatures[reference])
            if value > evidence[query]:
                match[query], evidence[query] = reference, value
