"""The rules of docs/development.md, checked on the syntax trees of the source files.

Imports inside functions and under TYPE_CHECKING count like any other.
"""

import ast
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPOSITORY = Path(__file__).parents[1]
SOURCE_DIRECTORY = REPOSITORY / "src"
# A package imports only those before it.
LAYERS = [
    *("io", "settings", "evaluation", "jets", "generators", "taggers", "surrogates", "training"),
    *("export", "config", "results", "plotting", "studies", "report", "pipeline", "cli"),
]
TORCH_FREE_MODULES = [
    *("config", "results", "plotting", "report", "pipeline"),
    *("studies.*.tables", "studies.*.figures"),
]
# GPU hosts run these with Python 3.12.
PYTHON_312_PATTERNS = [
    *(f"src/jetgauge/{name}.py" for name in ("__init__", "settings")),
    *(f"src/jetgauge/{name}/**/*.py" for name in ("io", "evaluation", "jets", "taggers")),
    *(f"src/jetgauge/{name}/**/*.py" for name in ("surrogates", "training", "export")),
    *(f"tests/{name}.py" for name in ("conftest", "toys", "test_tagger", "test_captured")),
    *("tests/test_cuda*.py", "tests/test_gpu*.py", "benchmarks/*.py"),
]
# Documented parts of the standard library, despite the underscore.
PUBLIC_UNDERSCORE_NAMES = {"_exit", "_asdict", "_replace", "_fields", "_make"}


def get_module_name(path: Path) -> str:
    parts = path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULES = {
    get_module_name(path): path for path in sorted(SOURCE_DIRECTORY.glob("jetgauge/**/*.py"))
}


@cache
def parse_file(path: Path) -> ast.Module:
    return ast.parse(path.read_text(encoding="utf-8"), path)


def iterate_imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Yield each import's line and dotted name. `from a import b` gives `a.b`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"line {node.lineno}: relative import of {node.module}"
            yield from ((node.lineno, f"{node.module}.{alias.name}") for alias in node.names)


def resolve_module(name: str) -> str:
    """The module that defines `name`, following the lazy exports of the top-level package."""
    if name in MODULES:
        return name
    parent, _, attribute = name.rpartition(".")
    if parent == "jetgauge" and attribute in get_lazy_exports():
        return f"jetgauge.{get_lazy_exports()[attribute]}"
    assert parent in MODULES, f"import of {name}, but there is no module {parent}"
    return parent


@cache
def get_lazy_exports() -> dict[str, str]:
    body = parse_file(MODULES["jetgauge"]).body
    values = [node.value for node in body if isinstance(node, ast.Assign)]
    return ast.literal_eval(next(value for value in values if isinstance(value, ast.Dict)))


@pytest.fixture(scope="module")
def import_graph() -> dict[str, set[str]]:
    """The jetgauge modules that each module imports, or uses as `jetgauge.NAME`."""
    graph = {}
    for module, path in MODULES.items():
        names = {name for _, name in iterate_imports(parse_file(path))}
        for node in ast.walk(parse_file(path)):
            match node:
                case ast.Attribute(ast.Name("jetgauge"), attribute):
                    names.add(f"jetgauge.{attribute}")
        graph[module] = {resolve_module(name) for name in names if name.startswith("jetgauge.")}
    return graph


def test_layers_list_every_package():
    assert {module.split(".")[1] for module in MODULES if module != "jetgauge"} == set(LAYERS)


def test_packages_import_only_earlier_layers(import_graph):
    def get_layer_index(module):
        return -1 if module == "jetgauge" else LAYERS.index(module.split(".")[1])

    violations = [
        f"{module} imports {imported}"
        for module, imports in import_graph.items()
        for imported in imports
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert not violations, "\n".join(violations)


def test_study_is_imported_by_no_other_study_or_shared_study_module(import_graph):
    studies = {path.parent.name for path in SOURCE_DIRECTORY.glob("*/studies/*/__init__.py")}
    assert studies

    def get_study(module):
        return next((s for s in studies if f"{module}.".startswith(f"jetgauge.studies.{s}.")), None)

    violations = [
        f"{module} imports {imported}"
        for module, imports in import_graph.items()
        for imported in imports
        if module.startswith("jetgauge.studies")
        and get_study(imported) not in (None, get_study(module))
    ]
    assert not violations, "\n".join(violations)


def test_modules_have_no_import_cycle(import_graph):
    try:
        TopologicalSorter(import_graph).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def list_imported_packages() -> set[str]:
    names = (name for path in MODULES.values() for _, name in iterate_imports(parse_file(path)))
    return {name.partition(".")[0] for name in names}


def test_library_does_not_import_snakemake():
    assert not [name for name in list_imported_packages() if name.startswith("snakemake")]


def test_imported_packages_are_declared_dependencies():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "dev"]
    lines = [line for group in (project["dependencies"], *extras) for line in group]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    distributions = packages_distributions()
    undeclared = [
        package
        for package in list_imported_packages() - sys.stdlib_module_names - {"jetgauge"}
        if not declared & set(map(canonicalize_name, distributions.get(package, [package])))
    ]
    assert not undeclared


def is_private(name: str) -> bool:
    is_dunder = name.startswith("__") and name.endswith("__")
    return name.startswith("_") and not is_dunder and name not in PUBLIC_UNDERSCORE_NAMES


def list_defined_names(tree: ast.AST) -> set[str]:
    """Functions, classes, variables, and attributes that are assigned on `self` or `cls`."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case (
                ast.FunctionDef(name)
                | ast.ClassDef(name)
                | ast.Name(name, ast.Store())
                | ast.Attribute(ast.Name("self" | "cls"), name, ast.Store())
            ):
                names.add(name)
    return names


def find_foreign_private_names(
    tree: ast.AST, project_modules: set[str], project_names: set[str]
) -> Iterator[tuple[int, str]]:
    """Yield the line and name of each use of a private name that the project does not define.

    The owner of an attribute is unknown without types, so it is matched by name.
    """
    for line, name in iterate_imports(tree):
        if name.split(".")[0] not in project_modules and any(map(is_private, name.split("."))):
            yield line, name
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name):
                names = [name]
            case ast.Call(ast.Name(function) | ast.Attribute(attr=function), arguments) if (
                function in ("getattr", "setattr", "hasattr", "delattr", "patch", "import_module")
            ):
                constants = [arg.value for arg in arguments[:2] if isinstance(arg, ast.Constant)]
                names = [part for constant in constants for part in str(constant).split(".")]
            case _:
                continue
        yield from ((node.lineno, n) for n in names if is_private(n) and n not in project_names)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import torch._dynamo", ["torch._dynamo"]),
        ("def f():\n from numba.core import _cache", ["numba.core._cache"]),
        ("torch._C.f(); rule._params = 1", ["_C", "_params"]),
        ("getattr(x, '_hidden'); monkeypatch.setattr('a._b.c', 1)", ["_b", "_hidden"]),
        ("from jetgauge.cli import _main; x._local; x.__name__; os._exit(0)", []),
    ],
)
def test_private_name_check_detects_each_form(code, expected):
    uses = find_foreign_private_names(ast.parse(code), {"jetgauge"}, {"_local"})
    assert sorted(name for _, name in uses) == expected


def test_no_private_name_of_another_library_is_used():
    directories = ("src", "workflow", "tests", "benchmarks", "examples")
    paths = [path for name in directories for path in (REPOSITORY / name).rglob("*.py")]
    modules = {"jetgauge", *(path.stem for path in paths if SOURCE_DIRECTORY not in path.parents)}
    names = set().union(*(list_defined_names(parse_file(path)) for path in paths))
    violations = [
        f"{path.relative_to(REPOSITORY)}:{line}: {name}"
        for path in paths
        for line, name in find_foreign_private_names(parse_file(path), modules, names)
    ]
    # Rule files are not Python, so they are searched as text.
    for path in [REPOSITORY / "Snakefile", *REPOSITORY.glob("workflow/**/*.smk")]:
        for line, text in enumerate(path.read_text().splitlines(), start=1):
            violations += [
                f"{path.relative_to(REPOSITORY)}:{line}: {name}"
                for name in re.findall(r"(?:[\w)\]]\.|\bimport )(_\w+)", text)
                if is_private(name) and name not in names
            ]
    assert not violations, "\n".join(violations)


def test_config_tables_figures_and_pipeline_load_no_torch():
    modules = []
    for pattern in TORCH_FREE_MODULES:
        matches = [module for module in MODULES if fnmatch(f"{module}.", f"jetgauge.{pattern}.*")]
        assert matches, f"no module matches {pattern}"
        modules += matches
    code = (
        "import importlib, sys\n"
        "for module in sys.argv[1:]:\n"
        "    importlib.import_module(module)\n"
        "    assert 'torch' not in sys.modules, f'{module} loads torch'"
    )
    result = subprocess.run([sys.executable, "-c", code, *modules], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_gpu_host_modules_parse_as_python_312():
    paths = [path for pattern in PYTHON_312_PATTERNS for path in REPOSITORY.glob(pattern)]
    assert paths
    for path in paths:
        ast.parse(path.read_text(encoding="utf-8"), path, feature_version=(3, 12))
