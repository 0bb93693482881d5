"""A finished study's tables, scores and models, for a notebook."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike
from jetgauge.io.tables import read_table
from jetgauge.results.observables import read_observables
from jetgauge.results.paths import ResultPaths
from jetgauge.results.scores import read_scores

if TYPE_CHECKING:
    from jetgauge.training.model import Model

MAX_LISTED_NAMES = 30
SCORE_COLUMNS = ("id", "label", "mu", "sigma", "sigma_posterior")


@dataclass(frozen=True)
class Study:
    """A `design` is a training sample, or another directory below scores/TAGGER.

    A `seed` of None selects the ensemble, and seed 0 where there is none.
    """

    paths: ResultPaths

    def get_table(self, name: str) -> pd.DataFrame:
        path = self.paths.get_table(name.removesuffix(".csv"))
        return read_table(self._find_file("tables", "*.csv", path))

    def get_scores(
        self, tagger: str, design: str, sample: str, seed: int | None = None, split: str = "test"
    ) -> pd.DataFrame:
        """A row for each jet of `sample` and each r, indexed by id, with the jet's observables."""
        candidates = [self.paths.get_ensemble_scores(tagger, design, sample)] * (seed is None)
        candidates.append(self.paths.get_scores(tagger, design, seed or 0, sample, split))
        path = self._find_file("scores", "*.h5", *candidates)
        tables = []
        for scores in read_scores([path]):
            columns = {name: getattr(scores, name) for name in SCORE_COLUMNS}
            table = pd.DataFrame({name: x for name, x in columns.items() if x is not None})
            tables.append(table.assign(r=scores.r).dropna(axis=1, how="all"))
        table = pd.concat(tables).set_index("id")
        observables_path = self._find_file(
            "observables", "*.h5", self.paths.get_observables(sample)
        )
        jets = read_observables([observables_path])[sample]
        # The event weight is that of the store, since the scores' is balanced between the classes.
        return table.join(jets[jets.columns.difference(table.columns, sort=False)])

    def get_model(self, tagger: str, design: str, seed: int | None = None) -> Model:
        """A model of a built-in tagger. For your own class, use `jetgauge.load_model`."""
        from jetgauge.training.model import load_model

        candidates = [self.paths.get_ensemble(tagger, design)] * (seed is None)
        candidates.append(self.paths.get_model(tagger, design, seed or 0))
        return load_model(self._find_file("models", "model.pt", *candidates))

    def _find_file(self, directory_name: str, pattern: str, *candidates: str) -> str:
        for path in candidates:
            if Path(path).is_file():
                return path
        directory = Path(self.paths.root, directory_name)
        names = sorted(str(x.relative_to(directory)) for x in directory.rglob(pattern))
        listing = ", ".join(names[:MAX_LISTED_NAMES]) + ", ..." * (len(names) > MAX_LISTED_NAMES)
        raise JetgaugeError(
            f"{candidates[-1]} does not exist; {directory} has: {listing or 'none'}"
        )


def load_study(results_directory: PathLike) -> Study:
    """Open results/NAME, or a copy of it."""
    if not Path(results_directory, "provenance").is_dir():
        raise JetgaugeError(f"{results_directory} is not the results directory of a study")
    return Study(ResultPaths(str(results_directory)))
