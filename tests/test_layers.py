"""Imports run one way, down the layers that docs/architecture.md lists."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("\n## ")[0]
DEPTH = {
    name: depth
    for depth, row in enumerate(re.findall(r"^\| [\w ]+ \| (`.*`) \|", TABLE, re.MULTILINE))
    for name in re.findall(r"\w+", row)
}
SOURCES = {
    ".".join(path.relative_to(ROOT / "noisygraph").with_suffix("").parts).removesuffix(
        ".__init__"
    ): path.read_text("utf-8")
    for path in (ROOT / "noisygraph").glob("**/*.py")
}


def imported(source):
    """Return the package's modules that some source imports as it runs, in functions too."""
    names, nodes = set(), [ast.parse(source)]
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes += ast.iter_child_nodes(node)
    own = (name.partition(".")[2] for name in names if name.partition(".")[0] == "noisygraph")
    return {name if name in SOURCES else name.rpartition(".")[0] or "__init__" for name in own}


IMPORTS = {module: imported(source) for module, source in SOURCES.items()}


def test_every_form_of_import_is_seen():
    source = "import noisygraph.noise\ndef f():\n from noisygraph.report import page, Verdicts"
    assert imported(source) == {"noise", "report.page", "report"}


def test_no_module_imports_from_a_layer_above_it():
    depth = DEPTH | {"__init__": 0, "__main__": 0}
    upward = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if depth[other.split(".")[0]] < depth[module.split(".")[0]]
    ]
    assert upward == []


def test_there_is_no_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(IMPORTS)


@pytest.mark.parametrize(
    ("package", "below"),
    [("backends", ""), ("linalg", "backends"), ("flow", "backends"), ("nn", "backends linalg")],
)
def test_a_package_of_the_core_stands_alone(package, below):
    script = f"import sys, noisygraph; noisygraph.{package}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert set(re.findall(r"\bnoisygraph\.(\w+)", loaded)) == {package, "version", *below.split()}
