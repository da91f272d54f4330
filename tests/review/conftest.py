import json
import re

import pytest

import noisygraph as ng
from tests.cli.conftest import run, shop
from tests.files.conftest import said, write

__all__ = ["run", "said", "shop", "write"]

HOSTILE = '=1,"></script><!--<script>alert(1)</script><img src=x onerror=alert(2)>&amp; $x$\u2028é'


def data_of(page):
    """Return what the page gives its script."""
    return json.loads(re.search(r'id="audit">(.*?)</script>', page, re.DOTALL)[1])


@pytest.fixture(scope="package")
def hostile():
    """An audit whose ids, classes, sources, batches and edge types all look like code."""
    data = ng.generators.block_model(150, 3, random_state=0)
    ids = [f"{HOSTILE}{k}" for k in range(150)]
    i, j, _ = data.graph.edges()
    ends = ([ids[row] for row in rows] for rows in (i, j))
    types = [f"{HOSTILE}{k % 2}" for k in range(len(i))]
    graph = ng.Graph.from_edges(*ends, nodes=ids, types=types, directed=True)
    pandas = pytest.importorskip("pandas")
    labels = {
        f"{HOSTILE}{seed}": [
            f"{HOSTILE}{label}"
            for label in ng.noise.flip_labels(data.labels, 0.2, random_state=seed).labels
        ]
        for seed in range(2)
    }
    groups = [f"{HOSTILE}{k % 7}" for k in range(150)]
    return ng.audit(graph, data.features, pandas.DataFrame(labels, ids), groups=groups)
