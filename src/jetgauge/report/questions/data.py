"""What will the tagger do on data?"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.evaluation.data_fit import MIN_P_VALUE
from jetgauge.evaluation.joint import MAX_SAMPLES
from jetgauge.report.blocks import (
    Answer,
    Chart,
    Check,
    Status,
    Table,
    build_table,
    create_point,
    join_words,
)
from jetgauge.report.context import Context
from jetgauge.report.questions.budget import TARGET
from jetgauge.report.rounding import (
    Row,
    format_cell,
    format_measurement,
    format_percent,
    format_pt_range,
)

QUESTION = "What will it do on data?"
TITLE = "The fit to data, and interpolated training"
MAX_CLOSURE_PULL = 2  # in total errors
OTHER_METHODS = {"matrix": "by the matrix method", "topics": "by jet topics"}


def select_fits(context: Context) -> dict[str, list[Row]]:
    """The rows of the regions by data set, without the fits that leave out a sample."""
    rows = context.tables["data_fit"]
    groups = rows[rows["left_out"].isna()].groupby("dataset", sort=False)
    return {str(name): [*group.to_dict("records")] for name, group in groups}


def _get_limit_note(fit: list[Row]) -> str:
    """Empty unless a parameter of `fit` lies on a bound."""
    return fit[0]["verdict"].partition("; ")[2]


def _find_failure(fit: list[Row]) -> str:
    """Why `fit` gives no prediction. It is empty for a usable fit."""
    if fit[0]["p_value"] < MIN_P_VALUE:
        return f"its goodness test gives p = {format_cell(fit[0], 'p_value')}"
    return _get_limit_note(fit)


def describe_dataset(context: Context, fit: list[Row]) -> str:
    titles = dict.fromkeys(context.get_sample_title(x["region"].partition("@")[0]) for x in fit)
    return join_words(list(titles)) + " as pseudo-data" * (fit[0]["dataset"] == "closure")


def _get_region_title(context: Context, region: str) -> str:
    sample, _, fraction = region.partition("@")
    title = context.get_sample_title(sample)
    return f"{title}, {format_percent(float(fraction))} {context.signal}" if fraction else title


def _list_family(context: Context, fit: list[Row]) -> list[str]:
    return [context.get_sample_title(name) for name in fit[0]["samples"].split()]


def _format_total(row: Row, column: str) -> str:
    return format_measurement(row[column], row[f"{column}_total_err"])


def _select_overall_factors(context: Context, dataset: str) -> pd.DataFrame:
    """The joint method's rows over all pT."""
    rows = context.tables["scale_factors"]
    return rows[(rows["dataset"] == dataset) & (rows["method"] == "joint") & rows["pt_low"].isna()]


def _describe_r(context: Context, fit: list[Row]) -> str:
    row, family = fit[0], _list_family(context, fit)
    if len(family) > 2:
        return f"The fit interpolates between {join_words(family)}"
    return (
        f"From {family[0]} (r = 0) to {family[1]} (r = 1), the fit finds r = "
        f"{format_cell(row, 'r_signal')} for {context.signal} and "
        f"{format_cell(row, 'r_background')} for {context.background} jets"
    )


def _build_unasked_answer(context: Context) -> Answer:
    simulations, samples = context.study.samples[:MAX_SAMPLES], {"data": "data/*.root"}
    if len(simulations) < 2:
        simulations.append("other_generator")
        samples["other_generator"] = "other/*.root"
    need = "The fit needs two simulations and unlabelled jets, all with particles. "
    if not context.study.has_particles:
        need += "Add particles to each column_mapping, and merge"
    else:
        need += "Merge"
    return Answer(
        "The config does not ask this.",
        f"{need} these lines into the config:",
        config={"samples": samples, "data_fit": {"regions": ["data"], "samples": simulations}},
    )


def build_answer(context: Context) -> Answer:
    if "data_fit" not in context.tables:
        return _build_unasked_answer(context)
    dataset, fit = next(iter(select_fits(context).items()))  # Data precede the closure sample.
    subject, topics = describe_dataset(context, fit), [f"fit of {dataset}", "closure"]
    if failure := _find_failure(fit):
        return Answer(
            f"No interpolation between {join_words(_list_family(context, fit))} describes "
            f"{subject}, so there is no prediction.",
            f"The fit fails: {failure}. The figure data_vs_simulation shows where they differ.",
            table="data_fit",
            topics=topics,
        )
    fractions = join_words([_format_total(row, "signal_fraction") for row in fit])
    fractions += f" in the {len(fit)} regions" * (len(fit) > 1)
    if "scale_factors" not in context.tables:
        points = [
            create_point(
                _get_region_title(context, row["region"]),
                row["signal_fraction"],
                row["signal_fraction_total_err"],
                is_highlighted=True,
            )
            for row in fit
        ]
        return Answer(
            f"On {subject}, the {context.signal} fraction is {fractions}.",
            f"{_describe_r(context, fit)}. Scale factors need a tagger with scores on every "
            f"sample of the fit.{_describe_failed_closure(context)}",
            Chart(f"{context.signal} fraction, with the total error", points),
            "data_fit",
            topics,
        )
    rows = _select_overall_factors(context, dataset)
    tagger = context.select_tagger(rows)
    rows = rows[rows["tagger"] == tagger]
    # The first working point that has the most scale factors.
    target = rows.groupby(TARGET, sort=False)["scale_factor"].count().idxmax()
    classes = {row["jet_class"]: row for row in rows[rows[TARGET] == target].to_dict("records")}
    nominal = context.get_sample_title(str(context.study.fit_nominal_sample))
    titles, efficiencies, factors, points = context.study.class_titles, [], [], []
    for side, row in classes.items():
        percent = format_percent(row["efficiency"], row["efficiency_total_err"])
        efficiencies.append(f"{percent} of {titles[side]}")
        if not math.isnan(row["scale_factor"]):
            factors.append(f"{_format_total(row, 'scale_factor')} for {titles[side]}")
        points += [
            create_point(f"{titles[side]}: {label}", 100 * row[x], 100 * row[error], is_prediction)
            for label, x, error, is_prediction in (
                (nominal, "nominal_efficiency", "nominal_efficiency_err", False),
                ("predicted", "efficiency", "efficiency_total_err", True),
                ("truth", "true_efficiency", "true_efficiency_err", False),
            )
        ]
    details = f"{_describe_r(context, fit)}. The {context.signal} fraction is {fractions}."
    if factors:
        details = (
            f"Relative to {nominal}, the scale factor is {join_words(factors)} jets. {details}"
        )
    return Answer(
        f"On {subject}, the {format_percent(float(target))} cut of "
        f"{context.get_tagger_title(tagger)} is predicted to keep {join_words(efficiencies)} jets.",
        details + _describe_failed_closure(context),
        Chart("efficiency (%)", points, 0),
        "scale_factors",
        topics,
    )


def iterate_checks(context: Context) -> Iterator[Check]:
    if "data_fit" not in context.tables:
        return
    fits = select_fits(context)
    for dataset, fit in fits.items():
        limit_note = _get_limit_note(fit)
        yield Check(
            f"fit of {dataset}",
            f"Does an interpolation between {join_words(_list_family(context, fit))} describe "
            f"{describe_dataset(context, fit)}?",
            Status.FAILED if _find_failure(fit) else Status.PASSED,
            f"The goodness test gives p = {format_cell(fit[0], 'p_value')}, and needs at least "
            f"{MIN_P_VALUE}{'; ' * bool(limit_note)}{limit_note}.",
            "Do not use these scale factors yet. Check that the jets have the simulations' "
            "selection and units, or give data_fit.samples a simulation that lies nearer to them.",
        )
    yield _check_closure(context, fits.get("closure"))


def _check_closure(context: Context, fit: list[Row] | None) -> Check:
    question = "Do the errors cover the truth of a sample whose labels the fit did not see?"
    if not fit:
        remedy = "Name a third simulation as data_fit.closure_sample."
        return Check("closure", question, Status.UNDECIDED, "No such sample is fitted.", remedy)
    rows = pd.DataFrame(fit)
    differences = rows["signal_fraction"] - rows["true_signal_fraction"]
    pulls = [differences / rows["signal_fraction_total_err"]]
    if "scale_factors" in context.tables:
        rows = _select_overall_factors(context, "closure")
        errors = np.hypot(rows["efficiency_total_err"], rows["true_efficiency_err"])
        pulls.append((rows["efficiency"] - rows["true_efficiency"]) / errors)
    magnitudes = pd.concat(pulls).abs()
    return Check(
        "closure",
        question,
        Status.PASSED if magnitudes.max() <= MAX_CLOSURE_PULL else Status.FAILED,
        f"Of {magnitudes.count()} fractions and efficiencies of {describe_dataset(context, fit)}, "
        f"the farthest is {magnitudes.max():.2f} total errors from its truth. The limit is "
        f"{MAX_CLOSURE_PULL}.",
        "The model error is too small for this sample. Add simulations to data_fit.samples, or "
        "quote the difference from the truth as a further uncertainty.",
    )


def iterate_tables(context: Context) -> Iterator[Table]:
    if "data_fit" in context.tables:
        for dataset, fit in select_fits(context).items():
            yield from _iterate_fit_tables(context, dataset, fit)
    for name, title in (("recommendation", ""), ("weak_recommendation", " without labels")):
        if name in context.tables:
            yield from _iterate_recommendations(context, context.tables[name], title)


def describe_verdict(context: Context, fit: list[Row]) -> str:
    """The sentences that accompany the values of `fit` in each published table."""
    verdict = f"The fit passes its goodness test (p = {format_cell(fit[0], 'p_value')})."
    if failure := _find_failure(fit):
        verdict = f"The fit FAILS: {failure}. These values must not be used."
    return verdict + _describe_failed_closure(context)


def _describe_failed_closure(context: Context) -> str:
    check = _check_closure(context, select_fits(context).get("closure"))
    return f" The closure test FAILS. {check.finding}" * (check.status == Status.FAILED)


def _iterate_fit_tables(context: Context, dataset: str, fit: list[Row]) -> Iterator[Table]:
    subject, rows = describe_dataset(context, fit), context.tables["data_fit"]
    rows = context.apply_titles(rows[rows["dataset"] == dataset], "left_out")
    rows = rows.assign(region=rows["region"].map(lambda x: _get_region_title(context, x)))
    pseudo_data = rows["left_out"].astype(str) + " as pseudo-data for " + rows["region"]
    rows["region"] = rows["region"].where(rows["left_out"].isna(), pseudo_data)
    headings = {"region": "fitted jets"}
    headings |= {"signal_fraction": f"{context.signal} fraction"}
    headings |= {"signal_fraction_model_err": "its model error", "true_signal_fraction": "truth"}
    first, *others = fit[0]["samples"].split()
    for side, title in context.study.class_titles.items():
        for sample in others:
            column = f"r_{side}" + f"_{sample}" * (len(others) > 1)
            headings[column] = f"r of {context.get_sample_title(sample)}, {title}"
    yield build_table(
        f"Fit of {subject}",
        f"{describe_verdict(context, fit)} r = 0 is {context.get_sample_title(first)}. The errors "
        "after ± are from the jets and from training. The model error is for data outside the "
        "family of samples: it is the rms shift when each sample in turn is pseudo-data with the "
        "fitted fractions, and the others fit it.",
        rows,
        headings | {"p_value": "p-value"},
        f"fit_{dataset}",
    )
    if (factors := context.tables.get("scale_factors")) is not None:
        for _, rows in factors[factors["dataset"] == dataset].groupby("tagger", sort=False):
            yield _build_scale_factor_table(context, fit, rows)


def _build_scale_factor_table(context: Context, fit: list[Row], rows: pd.DataFrame) -> Table:
    """The joint method's rows, with a column for each other method's scale factor."""
    rows = rows.assign(
        jet_class=rows["jet_class"].map(context.study.class_titles),
        pt=[*map(format_pt_range, rows["pt_low"], rows["pt_high"], strict=True)],
        efficiency_err=rows["efficiency_total_err"],
        scale_factor_err=rows["scale_factor_total_err"],
    )
    headings = {TARGET: "target", "jet_class": "class", "pt": "pT"}
    table, tagger = rows[rows["method"] == "joint"], rows["tagger"].iloc[0]
    for method in OTHER_METHODS:
        names = {"scale_factor": method, "scale_factor_err": f"{method}_err"}
        other = rows.loc[rows["method"] == method, [*headings, *names]]
        table = table.merge(other.rename(columns=names), how="left", on=[*headings])
    nominal = context.get_sample_title(str(context.study.fit_nominal_sample))
    headings |= {"nominal_efficiency": f"efficiency on {nominal}", "efficiency": "predicted"}
    headings |= {"true_efficiency": "truth", "scale_factor": "scale factor"}
    return build_table(
        f"Scale factors of {context.get_tagger_title(tagger)} on {describe_dataset(context, fit)}",
        f"{describe_verdict(context, fit)} The predictions are those of the joint method. They "
        "and all scale factors have their total errors, of which the model error is a part.",
        table,
        headings | {"scale_factor_model_err": "its model error"} | OTHER_METHODS,
        f"scale_factors_{fit[0]['dataset']}_{tagger}",
    )


def _iterate_recommendations(context: Context, rows: pd.DataFrame, suffix: str) -> Iterator[Table]:
    calibration = context.study.sample_titles.get(rows["calibration"].iloc[0], "the mixtures")
    headings = {"method": "training", "objective": "objective", "verdict": "advice"}
    headings |= {"r_best": "best r", "value": "on the test jets", "seed_spread": "spread of seeds"}
    for (tagger, pair), group in rows.groupby(["tagger", "train"], sort=False):
        first, second = map(context.get_sample_title, InterpolationPath.parse(str(pair)).samples)
        yield build_table(
            f"Recommended r{suffix} for training {context.get_tagger_title(str(tagger))}",
            f"From {first} (r = 0) to {second} (r = 1). r is chosen on the validation jets of "
            f"{calibration}, and reported on its test jets. The benchmark is a tagger trained on "
            "that sample. Errors are statistical; the gap's also counts the seeds.",
            group.rename(columns={"stat_err": "value_err"}),
            headings | {"benchmark": "benchmark", "gap": "gap to it"},
        )
