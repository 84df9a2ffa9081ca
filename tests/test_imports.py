"""Imports run one way, and the heavy libraries stay where they belong."""

import ast
import collections
import functools
import graphlib
import re
from pathlib import Path

import logitry

ROOT = Path(logitry.__file__).parent
# From the top: a module may import its own package, and whatever comes later.
LAYERS = [
    *("cli", "cluster", "server", "batch", "service", "tables", "__init__", "api", "engine", "backends"),
    *("speech", "steering", "constraints", "text", "media", "models", "resources", "contract"),
]
HOMES = {
    "logitry.server": ("server", "cluster", "cli/serve"),
    "numba": ("backends/native/kernels",),
    "llvmlite": ("backends/native",),
    "torch": (
        "backends/torch",
        "backends/choice",
        "models/borrowed/code",
        "models/borrowed/survey",
        "models/files/pickles",
    ),
    "triton": ("backends/torch",),
    "llguidance": ("constraints",),
    **dict.fromkeys(("fastapi", "starlette", "uvicorn", "prometheus_client"), ("server", "cluster")),
    "huggingface_hub": ("models",),
    "prompt_toolkit": ("cli",),
    "pyarrow": ("tables/parquet", "cluster"),
    "av": ("media/decoding",),
    "PIL": ("media/images", "media/tiling/tiler"),
    "ray": ("cluster",),
    "transformers": ("models/borrowed/code",),
    "logitry.backends.native": ("backends/native", "backends/__init__"),
    "logitry.backends.torch": ("backends/torch", "backends/__init__", "backends/footprint"),
    "logitry.backends.torch.selection": ("backends/torch/selection", "backends/torch/backend"),
}


@functools.cache
def trees():
    return {
        path.relative_to(ROOT).with_suffix("").as_posix(): ast.parse(path.read_bytes()) for path in ROOT.rglob("*.py")
    }


@functools.cache
def imports():
    found = []
    for importer, tree in trees().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found += [(importer, prefix + alias.name) for alias in node.names]
    return found


def test_the_layers_are_all_the_packages_as_the_docs_list_them():
    assert set(LAYERS) == {module.split("/")[0] for module in trees()}
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    table = page.partition("## The packages")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE) == [layer for layer in LAYERS if layer != "__init__"]


def test_imports_run_down_the_layers():
    ours = [(importer, name.split(".")[1]) for importer, name in imports() if name.startswith("logitry.")]
    assert len(ours) > 100
    assert [
        (importer, name) for importer, name in ours if LAYERS.index(importer.split("/")[0]) > LAYERS.index(name)
    ] == []


def test_no_import_runs_in_a_circle():
    """Those inside functions, and those only for types, count too."""
    modules = trees()
    graph = collections.defaultdict(set)
    for importer, name in imports():
        path = name.replace(".", "/").partition("logitry/")[2]
        holder = path.rpartition("/")[0]
        graph[importer].update(
            [each for each in (path, f"{path}/__init__", holder, f"{holder}/__init__") if each in modules][:1]
        )
    assert sum(map(len, graph.values())) > 100
    graphlib.TopologicalSorter(graph).prepare()


def test_no_two_public_classes_share_a_name():
    names = collections.Counter(
        node.name for tree in trees().values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_libraries_stay_at_home():
    for library, homes in HOMES.items():
        users = {importer for importer, name in imports() if f"{name}.".startswith(f"{library}.")}
        assert users and {user for user in users if not user.startswith(homes)} == set(), library
