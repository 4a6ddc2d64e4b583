"""Imports run one way, and the package's front door does not load TensorFlow."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import dim_zoo as dz

PACKAGE = Path(dz.__file__).parent
LEVELS = [
    {"__init__", "__main__", "cli"},
    {"zoo", "estimators"},
    {"diagnostics"},
    {"models"},
    {"simulation"},
    {"inference"},
    {"layers", "dynamics"},
    {"data"},
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}


def imported_parts(path):
    """The top-level parts of dim_zoo that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = path.relative_to(PACKAGE.parent).parts[: -node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            names = [[*base, *module, alias.name] for alias in node.names]
        else:
            continue
        for name in names:
            if name[0] == "dim_zoo" and name[-1] != "__version__":
                yield name[1] if name[1:] and name[1] in LEVEL else "__init__"


def test_imports_run_one_way():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
        if LEVEL[part] < LEVEL[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
    ]
    assert not upward


def test_listing_the_zoo_does_not_import_tensorflow():
    code = "import sys, dim_zoo; dim_zoo.list_pretrained(); print('tensorflow' in sys.modules)"
    answer = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True)
    assert answer.strip() == "False"


@pytest.mark.parametrize("name", dz.__all__)
def test_public_name_resolves_and_is_documented(name):
    assert getattr(dz, name).__doc__
