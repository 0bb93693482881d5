"""The data sets that a study fits: its regions, and pseudo-data from its closure sample."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jetgauge.evaluation.data_fit import Fit, fit_regions
from jetgauge.evaluation.joint import JointOutputs, concatenate_outputs
from jetgauge.evaluation.pseudo_data import assign_mixture_indices
from jetgauge.evaluation.weights import balance_classes
from jetgauge.io.errors import add_error_context
from jetgauge.jets.hashing import hash_to_uniform
from jetgauge.results.joint_outputs import read_outputs


@dataclass(frozen=True)
class FitSpec:
    samples: list[str]  # of the joint model
    nominal_sample: str
    regions: list[str]
    closure_sample: str | None
    closure_fractions: list[float]

    @property
    def nominal_index(self) -> int:
        return self.samples.index(self.nominal_sample)


@dataclass(frozen=True)
class Region:
    name: str
    sample: str  # that its jets belong to
    outputs: JointOutputs
    jets: pd.DataFrame  # the observables, and the `label` that the fit does not see


@dataclass(frozen=True)
class Dataset:
    name: str  # data or closure
    regions: list[Region]
    fit: Fit

    @property
    def has_truth(self) -> bool:
        return self.name == "closure"


def fit_datasets(
    reference: str, outputs: list[str], spec: FitSpec
) -> tuple[list[Dataset], JointOutputs, pd.DataFrame]:
    """The fitted data sets, and all simulated jets with their observables.

    `outputs` has a file for each sample of the joint model, each region and the closure sample.
    """
    files = iter(map(read_outputs, outputs))
    samples = [next(files) for _ in spec.samples]
    simulation = concatenate_outputs(
        [
            replace(x, cell=2 * i + jets["label"].to_numpy(int))
            for i, (x, jets) in enumerate(samples)
        ]
    )
    regions = {"data": [Region(name, name, *next(files)) for name in spec.regions]}
    if spec.closure_sample:
        regions["closure"] = _divide_closure_sample(spec, *next(files))
    datasets, reference_outputs = [], read_outputs(reference)[0]
    for name, parts in regions.items():
        if parts:
            with add_error_context(f"the fit of {' and '.join(x.name for x in parts)}"):
                fit = fit_regions(reference_outputs, [x.outputs for x in parts])
            datasets.append(Dataset(name, parts, fit))
    return datasets, simulation, pd.concat([jets for _, jets in samples], ignore_index=True)


def _divide_closure_sample(
    spec: FitSpec, outputs: JointOutputs, jets: pd.DataFrame
) -> list[Region]:
    sample, label = str(spec.closure_sample), jets["label"].to_numpy()
    outputs = replace(outputs, weight=balance_classes(label, outputs.weight))
    uniform = hash_to_uniform(outputs.id, 0, "closure region")
    indices = assign_mixture_indices(label, uniform, spec.closure_fractions)
    return [
        Region(f"{sample}@{fraction:g}", sample, outputs.select_jets(mask), jets[mask])
        for index, fraction in enumerate(spec.closure_fractions)
        for mask in [np.equal(indices, index)]
    ]
