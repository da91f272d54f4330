"""Imports run one way, down the layers that docs/architecture.md lists."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("\n## ")[0]
DEPTH = {
    name: depth
    for depth, row in enumerate(re.findall(r"^\| [\w ]+ \| (`.*`) \|", TABLE, re.MULTILINE))
    for name in re.findall(r"\w+", row)
}
IMPORTS = {
    ".".join(path.relative_to(ROOT / "noisygraph").with_suffix("").parts).removesuffix(
        ".__init__"
    ): re.findall(r"^from noisygraph\.([\w.]+) import", path.read_text("utf-8"), re.MULTILINE)
    for path in (ROOT / "noisygraph").glob("**/*.py")
}


def test_no_module_imports_from_a_layer_above_it():
    upward = [
        (module, imported)
        for module, imports in IMPORTS.items()
        for imported in imports
        if not module.startswith("__")
        and DEPTH[imported.split(".")[0]] < DEPTH[module.split(".")[0]]
    ]
    assert upward == []


def test_there_is_no_cycle():
    # Importing a sibling through its own package is no cycle.
    needs = {
        m: [name for name in names if name not in (m, m.rpartition(".")[0])]
        for m, names in IMPORTS.items()
    }
    assert set(TopologicalSorter(needs).static_order()) == set(IMPORTS)
