"""Imports run one way: down the list in docs/architecture.md."""

import ast
from pathlib import Path

import jaxcart

LAYERS = [
    {"__main__", "study", "ppl"},
    {"fitting"},
    {"kernels"},
    {"models"},
    {"posterior", "bands"},
    {"bases"},
    {"trees"},
    {"grid", "diagnostics", "running", "signals"},
    {"arrays", "checks", "plot"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "jaxcart":
            yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)


def test_no_module_imports_from_a_layer_above_it():
    root = Path(jaxcart.__file__).parent
    upward = [
        (path, part)
        for path in root.rglob("*.py")
        for part in imported_parts(path)
        if DEPTH[part] < DEPTH[path.relative_to(root).parts[0].removesuffix(".py")]
    ]
    assert not upward
