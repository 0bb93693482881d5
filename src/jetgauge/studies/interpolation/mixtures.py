"""Jobs that store the two mixtures which serve as calibration data without labels."""

from copy import replace

from jetgauge.evaluation.pseudo_data import assign_mixture_indices
from jetgauge.evaluation.weights import balance_classes
from jetgauge.jets.container import Jets
from jetgauge.jets.hashing import hash_to_uniform
from jetgauge.jets.inputs import Input
from jetgauge.jets.readers import convert
from jetgauge.jets.splits import SPLITS, read_split
from jetgauge.jets.store import read_provenance, write_store
from jetgauge.settings import Fractions, Splits


def store_mixtures(enriched: list[str], depleted: list[str], store: str, min_pt: float) -> None:
    files = [*(Input(x, label=1) for x in enriched), *(Input(x, label=0) for x in depleted)]
    convert(files, store, min_pt, both_classes=True, particles=True)


def assign_mixtures(jets: Jets, fractions: Fractions, seed: int) -> Jets:
    """Assign balanced, labelled jets at random to two mixtures, whose index replaces the label."""
    uniform = hash_to_uniform(jets.id, seed, "mixture")
    indices = assign_mixture_indices(jets.label, uniform, fractions.values)
    jets = replace(jets, weight=balance_classes(jets.label, jets.weight))
    return jets.relabel(indices == 0)[indices < 2]


def sample_mixtures(sample: str, store: str, fractions: Fractions, splits: Splits) -> None:
    """Pseudo-data from the store `sample`. Jets keep their split, so no test jet is trained on."""
    parts = [assign_mixtures(read_split(sample, splits, s), fractions, splits.seed) for s in SPLITS]
    files = [{"split": split, "jets": len(part)} for split, part in zip(SPLITS, parts, strict=True)]
    provenance = {"files": files, "sample": read_provenance(sample), "fractions": fractions.values}
    write_store(store, parts, provenance)
