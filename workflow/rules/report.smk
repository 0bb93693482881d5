import yaml

from jetgauge.report.context import describe_study
from jetgauge.report.figure_files import FigureFiles
from jetgauge.report.figures import list_figure_jobs

# The papers' claims, if the config says which samples stand for their generators.
if settings.claims:
    ROLES = settings.claims.roles
    # The pair that the paper interpolates, and the paths onward from its endpoints.
    CLAIM_PATHS = [
        InterpolationPath(ROLES[source], (ROLES[target],)).name
        for source, target in (("Herwig", "Pythia"), ("Herwig", "Sherpa"), ("Pythia", "Sherpa"))
        if source in ROLES and target in ROLES
    ]
    CLAIM_DESIGNS = [
        design
        for design in plan.default_designs + interpolation.adversarial
        if design.train in [*ROLES.values(), *CLAIM_PATHS]
    ]
    CLAIM_TABLES = ["observable_performance", "wasserstein"]
    CLAIM_TABLES += ["recommendation"] if CALIBRATION else []
    CLAIM_TABLES += ["limit", "limit_checks", "limit_fidelity"] if limit else []
    DEFAULT_TABLES += ["claims"]

    use rule tabulate_performance as claims with:
        input:
            scores=plan.list_scores(CLAIM_DESIGNS, list(ROLES.values()), primary_only=True),
            observables=plan.list_observables(list(ROLES.values())),
            tables=[paths.get_table(name) for name in CLAIM_TABLES],
            fingerprint=declare_fingerprint(
                "tables/claims",
                stages.TABLES,
                roles=ROLES,
                pairs=[pair for pair in interpolation.mixed_pair_names if pair in CLAIM_PATHS],
            ),
        output:
            table=paths.get_table("claims"),
        log:
            paths.get_log("tables/claims"),
        localrule: True


DEFAULT_TABLES += ["samples", "cut_flow"]


use rule tabulate_performance as tabulate_samples with:
    input:
        stores=[paths.get_store(sample) for sample in plan.stored_samples],
        fingerprint=declare_fingerprint(
            "tables/samples",
            stages.TABLES,
            samples=plan.stored_samples,
            splits=dict.fromkeys(plan.samples, ALL_SPLITS),
        ),
    output:
        table=paths.get_table("samples"),
        cut_flow=paths.get_table("cut_flow"),
    log:
        paths.get_log("tables/samples"),
    localrule: True


figures = FigureFiles(paths, list_figure_jobs(plan, interpolation, limit))
REPORTED_TABLES = [*DEFAULT_TABLES, "performance_summary"]
# A single tagger is compared with the multiplicity.
if plan.has_particles and len(settings.taggers) == 1 and plan.list_leaderboard_scores():
    REPORTED_TABLES += ["leaderboard"]
REPORTS = {
    "report": (REPORTED_TABLES, figures.default_names),
    "full_report": (REPORTED_TABLES + WEAK_TABLES, figures.names),
}

# The rule takes each figure's name, so that the name is a target and `--force` redraws it.
for name in figures.names:

    rule:
        name:
            name
        input:
            figures.list_inputs(name),
            fingerprint=declare_fingerprint(
                f"figures/{name}",
                stages.FIGURES,
                variants=figures.list_variants(name),
                stems=figures.list_stems(name),
            ),
        output:
            pdfs=figures.list_outputs([name], "pdf"),
            pngs=figures.list_outputs([name], "png"),
            csvs=figures.list_outputs([name], "csv"),
        log:
            paths.get_log(f"figures/{name}"),
        localrule: True
        conda:
            ENVIRONMENT
        script:
            "../scripts/figures.py"


for name, (table_names, figure_names) in REPORTS.items():

    rule:
        name:
            name
        input:
            tables=[paths.get_table(table) for table in table_names],
            pictures=figures.list_outputs(figure_names, "png"),
            numbers=figures.list_outputs(figure_names, "csv"),
            fingerprint=declare_fingerprint(
                name,
                stages.FIGURES,
                study=describe_study(interpolation, limit),
                figures=figures.describe_figures(figure_names),
                config_text=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
            ),
        output:
            page=f"{paths.root}/{name}.html",
            attachments=directory(f"{paths.root}/{name}_files"),
        log:
            paths.get_log(name),
        localrule: True
        conda:
            ENVIRONMENT
        script:
            "../scripts/report.py"
