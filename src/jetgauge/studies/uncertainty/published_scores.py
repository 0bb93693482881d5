"""The job that scores a sample with a published state dict. It alone of its kind needs torch."""

from jetgauge.settings import Hardware
from jetgauge.studies.uncertainty.external_scores import ExternalTask, score_store
from jetgauge.taggers.external.outputs import OutputSelection
from jetgauge.training.published import PublishedTagger


def score_with_state_dict(
    state_dict_file: str,
    network: str,
    outputs: OutputSelection,
    hardware: Hardware,
    store: str,
    scores: str,
    task: ExternalTask,
) -> None:
    """`network` names the tagger, so that the fingerprint covers its package."""
    tagger = PublishedTagger(state_dict_file, outputs, hardware)
    score_store(tagger.compute_scores, state_dict_file, store, scores, task)
