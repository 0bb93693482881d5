"""claims.csv: the verdicts on the claims of both papers, from the results of all studies."""

from pathlib import Path

import pandas as pd

from jetgauge.io.tables import read_table, write_csv
from jetgauge.results.derived_scores import add_combined_sample, add_mixed_endpoints
from jetgauge.results.observables import read_observables
from jetgauge.results.scores import read_scores
from jetgauge.studies.interpolation.claims import CLAIMS as RESILIENCE_CLAIMS
from jetgauge.studies.interpolation.evidence import Evidence
from jetgauge.studies.limit.claims import CLAIMS as LIMIT_CLAIMS
from jetgauge.studies.limit.claims import LimitEvidence
from jetgauge.studies.verdicts import evaluate_claims


def write_claims_table(
    scores: list[str],
    observables: list[str],
    tables: list[str],
    table: str,
    roles: dict[str, str],
    pairs: list[str],
) -> None:
    """`roles` maps each generator of the resilience paper to the sample that represents it.

    The limit paper's claims are evaluated only if `tables` includes limit.csv.
    """
    tables_by_name = {Path(path).stem: read_table(path) for path in tables}
    all_scores = add_combined_sample(add_mixed_endpoints(read_scores(scores), pairs))
    evidence = Evidence(roles, all_scores, read_observables(observables), tables_by_name)
    rows = evaluate_claims("resilience", RESILIENCE_CLAIMS, evidence)
    if "limit" in tables_by_name:
        rows += evaluate_claims("limit", LIMIT_CLAIMS, LimitEvidence(tables_by_name))
    write_csv(pd.DataFrame(rows), table)
