"""Draws dag.png from the workflow's rule graph: `make dag`, which needs Graphviz."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from jetgauge.report.figures import list_figure_names

CONFIG = """
name: dag
samples:
  a: {dataset: qg_pythia}
  b: {bundled: herwig}
  c: {generator: pythia, jets: 2000}
splits: {train: 1000}
interpolation: {pairs: [a, b], calibration: c}
limit: {sample: a}
"""
FIGURES = list_figure_names()
GPU_PREFIXES = ("train_", "score_", "learn_", "run_", "sample_shard", "estimate_optimum")
LOCAL_NODES = ("tables", "figures", "report", "download_file")
BACK_EDGE = ("store_synthetic", "train_surrogate")  # A closure test trains on synthetic jets.
COLOURS = {"GPU": "#f6d9c4", "CPU": "#cfe5f3", "submit host": "#e8e8e8"}


def get_node_name(rule):
    """The figures share a node, as do the local tables and the batches of binned scores."""
    if rule in FIGURES:
        return "figures"
    if rule.startswith(("tabulate_", "leaderboard")) and rule != "tabulate_limit_observables":
        return "tables"
    return "score_binned_*" if rule.startswith("score_binned_") else rule


def get_colour(node):
    if node in LOCAL_NODES:
        return COLOURS["submit host"]
    return COLOURS["GPU" if node.startswith(GPU_PREFIXES) else "CPU"]


with tempfile.TemporaryDirectory() as directory:
    Path(directory, "dag.yaml").write_text(CONFIG)
    command = [Path(sys.executable).with_name("jetgauge"), "run", "report", "--rulegraph"]
    command += ["--configfile", "dag.yaml"]
    graph = subprocess.check_output(command, cwd=directory, text=True)
nodes = {index: get_node_name(rule) for index, rule in re.findall(r'(\d+)\[label = "(\w+)"', graph)}
edges = {(nodes[tail], nodes[head]) for tail, head in re.findall(r"(\d+) -> (\d+)", graph)}
cells = "".join(f'<td bgcolor="{colour}">{name}</td>' for name, colour in COLOURS.items())
legend = (
    f'<table border="0" cellspacing="8" cellpadding="5"><tr><td>runs on</td>{cells}</tr></table>'
)
lines = [
    'digraph { dpi=110; nodesep=0.2; ranksep=0.35; fontname=sans; edge [color="#777777"]',
    'node [shape=box, style="rounded,filled", penwidth=0, fontname=sans, height=0.35]',
    f"label=<{legend}>",
    *(f'"{node}" [fillcolor="{get_colour(node)}"]' for node in sorted(set(nodes.values()))),
    *(f'"{tail}" -> "{head}"' for tail, head in sorted(edges - {BACK_EDGE}) if tail != head),
    "}",
]
# tred computes the transitive reduction: it removes each edge that a longer path implies.
source = subprocess.check_output(["tred"], input="\n".join(lines), text=True).rstrip("}\n")
source += "\n" + " -> ".join(BACK_EDGE)
source += '[style=dashed, constraint=false, label=" closure", fontname=sans]}'
output_path = Path(__file__).with_suffix(".png")
subprocess.run(["dot", "-Tpng", "-o", output_path], input=source, text=True, check=True)
