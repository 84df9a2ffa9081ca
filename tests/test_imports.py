"""Imports run one way, and the heavy libraries stay where they belong."""

import ast
from pathlib import Path

import logitry

ROOT = Path(logitry.__file__).parent
# From the top: a module may import its own package, and whatever comes later.
LAYERS = [
    *("cli", "cluster", "batch", "server", "tables", "__init__", "api", "engine"),
    *("backends", "steering", "constraints", "text", "models", "resources", "contract"),
]
HOMES = {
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
    "fastapi": ("server", "cluster"),
    "pyarrow": ("tables/parquet", "cluster"),
    "ray": ("cluster",),
    "transformers": ("models/borrowed/code",),
    "logitry.backends.native": ("backends/native", "backends/__init__"),
    "logitry.backends.torch": ("backends/torch", "backends/__init__", "backends/footprint"),
}


def imports():
    for path in ROOT.rglob("*.py"):
        importer = path.relative_to(ROOT).with_suffix("").as_posix()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((importer, prefix + alias.name) for alias in node.names)


def test_imports_run_down_the_layers():
    ours = [(importer, name.split(".")[1]) for importer, name in imports() if name.startswith("logitry.")]
    assert len(ours) > 100
    assert [
        (importer, name) for importer, name in ours if LAYERS.index(importer.split("/")[0]) > LAYERS.index(name)
    ] == []


def test_libraries_stay_at_home():
    for library, homes in HOMES.items():
        users = {importer for importer, name in imports() if f"{name}.".startswith(f"{library}.")}
        assert {user for user in users if not user.startswith(homes)} == set(), library
