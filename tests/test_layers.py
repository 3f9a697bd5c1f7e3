"""Imports run one way: down the list in docs/architecture.md, and never in a circle."""

import ast
import graphlib
from pathlib import Path

import jaxcart

LAYERS = [
    {"__init__"},
    {"__main__", "study", "ppl", "estimators"},
    {"fitting"},
    {"models", "answers"},
    {"changes"},
    {"engine"},
    {"noise"},
    {"pools", "forests"},
    {"kernels", "leaves"},
    {"coefficients"},
    {"designs"},
    {"posteriors"},
    {"bands", "likelihoods"},
    {"bases"},
    {"trees"},
    {"data", "families", "signals", "diagnostics"},
    {"arrays", "checks", "plot"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
ROOT = Path(jaxcart.__file__).parent
MODULES = {path.relative_to(ROOT).with_suffix("").parts: path for path in ROOT.rglob("*.py")}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "jaxcart":
            source = tuple(node.module.split(".")[1:])
            yield from (source if source in MODULES else (*source, a.name) for a in node.names)


IMPORTS = {module: set(imported_modules(path)) for module, path in MODULES.items()}


def test_no_module_imports_from_a_layer_above_it():
    upward = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if DEPTH[other[0]] < DEPTH[module[0]]
    ]
    assert not upward


def test_there_is_no_circle_even_inside_functions():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(MODULES)
