"""Pipe uses only the public interfaces of Python and of its dependencies."""

import ast
import re

import pytest
from support.command import ROOT

PRIVATE = re.compile(r"(^|\.)_(?!_)")
# Python documents these, and the underscore is only a warning.
DOCUMENTED = re.compile(r"os\._exit|sys\._(getframe|current_frames|current_exceptions)")


def private_names(source):
    nodes = list(ast.walk(ast.parse(source)))
    imported, used = {}, []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                used.append(prefix + alias.name)
                imported[alias.asname or alias.name] = prefix + alias.name
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            if node.value.id in imported:
                used.append(f"{imported[node.value.id]}.{node.attr}")
        elif isinstance(node, ast.Constant) and re.fullmatch(r"\w+(\.\w+)+", str(node.value)):
            # A name for `import_module`.
            used.append(str(node.value))
    foreign = (name for name in used if not name.startswith("pipe_lang."))
    return [name for name in foreign if PRIVATE.search(name) and not DOCUMENTED.fullmatch(name)]


def test_the_source_uses_no_private_module():
    files = (ROOT / "src").rglob("*.py")
    assert {file: names for file in files if (names := private_names(file.read_text()))} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import _ast as ast",
        "from anthropic._constants import VERSION",
        "from re import _parser",
        "import_module('re._parser')",
        "import collections; collections._tuplegetter",
    ],
)
def test_the_search_finds_them(source):
    assert private_names(source)
