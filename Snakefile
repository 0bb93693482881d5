from pathlib import Path

from snakemake.utils import min_version

from jetgauge.io.yaml_files import read_yaml
from jetgauge.pipeline.runs import exit_on_error

min_version("9.27")

# Snakemake would merge a user's config into the demo's, and pass on its samples and sizes.
if not workflow.overwrite_configfiles:
    # The working directory's config, such as the copy from `jetgauge init`, precedes the demo's.
    config_path = Path("config", "config.yaml")
    config_root = Path.cwd() if config_path.exists() else Path(workflow.basedir)

    with exit_on_error():
        read_yaml(config_root / config_path)  # Snakemake would hang on nested aliases.

    configfile: config_root / config_path


include: "workflow/rules/common.smk"
include: "workflow/rules/run_events.smk"
include: "workflow/rules/samples.smk"
include: "workflow/rules/generation.smk"
include: "workflow/rules/checkpoints.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/interpolation.smk"
include: "workflow/rules/scoring.smk"
include: "workflow/rules/external.smk"
include: "workflow/rules/uncertainty_tables.smk"
include: "workflow/rules/limit_scaling.smk"
include: "workflow/rules/budget.smk"
include: "workflow/rules/interpolation_tables.smk"
include: "workflow/rules/data_fit.smk"


if limit:

    include: "workflow/rules/limit.smk"
    include: "workflow/rules/limit_tables.smk"


include: "workflow/rules/report.smk"


if workflow.is_main_process:
    with exit_on_error():
        reject_inputs_among_outputs(settings.model_dump(warnings=False), paths.root, workflow.rules)


rule all:
    default_target: True
    input:
        [paths.get_table(name) for name in DEFAULT_TABLES],
        figures.list_outputs(figures.default_names),
        rules.report.output.page,


rule jets:
    input:
        [paths.get_store(sample) for sample in plan.stored_samples],


rule arrays:
    input:
        expand(rules.write_arrays.output.arrays, sample=plan.samples),


rule jet_ids:
    input:
        expand(rules.tabulate_jet_ids.output.table, sample=plan.samples),


rule recommendation:
    input:
        paths.get_table("recommendation"),


rule weak:
    input:
        require_keys(
            interpolation.weak,
            "pairs, and a calibration sample or weak.enriched and weak.depleted",
        ),
        figures.list_outputs(["weak_calibration"]),
        [paths.get_table(name) for name in WEAK_TABLES],


rule several:
    input:
        require_keys(interpolation.several, "pairs, and a calibration sample or a list in several"),
        figures.list_outputs(["several_samples"]),


rule adversarial:
    input:
        require_keys(interpolation.adversarial, "pairs"),
        figures.list_outputs(["adversarial_cost"]),


if limit:

    rule limit_study:
        input:
            [paths.get_table(name) for name in LIMIT_TABLES],
            figures.list_outputs(figures.select_names("limit")),
