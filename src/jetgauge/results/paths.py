"""The paths of a study's results. Any argument may be a Snakemake wildcard."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ResultPaths:
    root: str  # results/NAME

    def get_store(self, sample: str) -> str:
        return f"{self.root}/jets/{sample}.h5"

    def get_observables(self, sample: str) -> str:
        return f"{self.root}/observables/{sample}.h5"

    def get_model(self, tagger: str, design: str, seed: int | str) -> str:
        return f"{self.root}/models/{tagger}/{design}/seed{seed}/model.pt"

    def get_curves(self, tagger: str, design: str, seed: int | str) -> str:
        return f"{self.root}/models/{tagger}/{design}/seed{seed}/curves.csv"

    def get_scores(self, tagger: str, design: str, seed: int | str, sample: str, split: str) -> str:
        return f"{self.root}/scores/{tagger}/{design}/seed{seed}/{sample}.{split}.h5"

    def get_ensemble(self, tagger: str, design: str) -> str:
        return f"{self.root}/models/{tagger}/{design}/ensemble/model.pt"

    def get_member(self, tagger: str, design: str, index: int | str, name: str = "model.pt") -> str:
        return f"{self.root}/models/{tagger}/{design}/ensemble/member{index}/{name}"

    def get_ensemble_scores(
        self, tagger: str, design: str, sample: str, split: str = "test"
    ) -> str:
        return f"{self.root}/scores/{tagger}/{design}/ensemble/{sample}.{split}.h5"

    def get_table(self, name: str, suffix: str = "csv") -> str:
        return f"{self.root}/tables/{name}.{suffix}"

    def get_figure(self, name: str, suffix: str) -> str:
        return f"{self.root}/figures/{name}.{suffix}"

    def get_log(self, name: str) -> str:
        return f"{self.root}/logs/{name}.log"
