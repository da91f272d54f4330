"""Why each member is in a cluster, its sides, and how it is shown and written."""

import pickle
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import noisygraph as ng
from noisygraph.cluster.membership import Beliefs
from noisygraph.files.writing import unescape
from noisygraph.flow.memory import Memory
from noisygraph.flow.region import Region
from tests.cli.conftest import run, write_rows  # noqa: F401
from tests.cluster.toys import assert_same, cliques, planted

SCRIPT = "<script>alert(1)</script>"


def test_each_member_has_its_ties_its_label_and_its_strongest_path():
    data = planted(600, 60, 10, 0.85)
    i, j, _ = data.graph.edges()
    graph = ng.Graph.from_edges(i, j, np.random.default_rng(0).uniform(1, 9, len(i)))
    seeds, labels = np.flatnonzero(data.members)[:2], np.where(data.flags, "bad", "good")
    cluster = ng.local_cluster(graph, seeds, labels, target="bad")
    table, nodes, dense = cluster.member_table(), cluster.nodes, graph.adjacency.toarray()
    assert_array_equal(table["label"], labels[nodes])
    assert_array_equal(table["ties"], (dense[nodes][:, nodes] > 0).sum(axis=1))
    assert_allclose(table["share"], dense[nodes][:, nodes].sum(axis=1) / graph.degree[nodes])
    walk = nx.DiGraph(dense / graph.degree[:, None]).subgraph(nodes.tolist())
    best = nx.multi_source_dijkstra_path_length(
        walk, seeds.tolist(), weight=lambda a, b, edge: -np.log(edge["weight"])
    )
    for node, path in zip(nodes, table["path"], strict=True):
        assert path[0] in seeds
        assert path[-1] == node
        surprise = -sum(np.log(walk[a][b]["weight"]) for a, b in pairwise(path))
        assert surprise == pytest.approx(best[node])


def two_sided():
    """Six accounts that share four devices, among 300 that each use two of 200."""
    rng = np.random.default_rng(0)
    pairs = [(a, d) for a in range(6) for d in range(4)] + [(0, 50), (1, 60)]
    pairs += [(a, d) for a in range(6, 300) for d in rng.integers(4, 200, 2)]
    return [f"account {a}" for a, _ in pairs], [f"device {d}" for _, d in pairs]


def test_one_side_of_a_two_sided_graph():
    cluster = ng.local_cluster(ng.Graph.from_edges(*two_sided()), "account 3")
    accounts, devices = cluster.one_side(), cluster.one_side("other")
    assert sorted(accounts.nodes) == [f"account {k}" for k in range(6)]
    assert sorted(devices.nodes) == [f"device {k}" for k in range(4)]
    assert (accounts.seeds.tolist(), devices.seeds.tolist()) == (["account 3"], [])
    assert devices.member_table()["ties"].tolist() == [6] * 4
    assert [path[-1] for path in accounts.member_table()["path"]] == accounts.nodes.tolist()
    with pytest.raises(ValueError, match="not two-sided"):
        ng.local_cluster(cliques(4), 0).one_side()


def test_a_pickled_cluster_explains_itself_without_the_graph():
    data = planted(30_000)
    cluster = ng.local_cluster(data.graph, data.seed, data.flags)
    pickled = pickle.dumps(cluster)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert len(pickled) < 100_000
    assert_same(copy, cluster)
    assert copy._repr_html_() == cluster._repr_html_()
    assert_array_equal(copy.profile.conductances, cluster.profile.conductances)


def test_a_later_query_leaves_an_earlier_result_alone():
    data = planted()
    first, again = (ng.local_cluster(data.graph, data.seed, data.flags) for _ in range(2))
    shown = again._repr_html_()
    ng.local_cluster(data.graph, np.flatnonzero(~data.members)[0])
    assert first._repr_html_() == shown


@pytest.mark.parametrize("options", [{}, {"mass": 3000}, {"method": "pagerank"}])
def test_what_an_earlier_query_left_in_memory_does_not_matter(options, monkeypatch):
    data, clusters, empty = planted(degree=8), [], Beliefs.empty

    def used(n):
        beliefs = empty(n)
        for array in beliefs[2:]:
            array.view(np.uint8)[:] = byte
        return beliefs

    monkeypatch.setattr(Beliefs, "empty", used)
    for byte, room in ((0, 2**15), (1, 2**15), (255, 2**15), (64, 128)):
        memory = Memory.empty(room, room)
        for array in memory:
            array.view(np.uint8)[:] = byte
        monkeypatch.setattr(Region, "_spares", [memory])
        clusters.append(ng.local_cluster(data.graph, data.seed, data.flags, **options))
        assert_same(clusters[0], clusters[-1])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_a_notebook_shows_the_members_and_their_edges_with_ids_as_text():
    graph = ng.Graph(cliques(4), [SCRIPT, *range(1, 20)])
    page = Page(ng.local_cluster(graph, [SCRIPT])._repr_html_())
    assert (page.tags.count("circle"), page.tags.count("line"), page.tags.count("tr")) == (5, 10, 6)
    assert "script" not in page.tags
    assert SCRIPT in page.texts
    assert "No evidence" in ng.local_cluster(cliques(1), 0)._repr_html_()
    large = ng.local_cluster(planted().graph, planted().seed)
    assert 35 <= Page(large._repr_html_()).tags.count("circle") <= 40


@pytest.fixture
def payments(tmp_path, monkeypatch):
    """Work in a folder with rings of 10 and 6 accounts among 600, and many more views."""
    monkeypatch.chdir(tmp_path)
    rng, ids = np.random.default_rng(0), ["=a0", *(f"a{k}" for k in range(1, 600))]
    pays = [(i, j) for ring in (range(10), range(10, 16)) for i in ring for j in ring if i < j]
    pays += [(0, 99), (10, 98), *rng.integers(16, 600, (1500, 2))]
    edges = {"pays": pays, "views": rng.integers(600, size=(9000, 2))}
    rows = [{"source": ids[i], "target": ids[j], "type": t} for t in edges for i, j in edges[t]]
    write_rows("edges.csv", rows)
    names = [SCRIPT, *(f"Shop {k}" for k in range(1, 600))]
    write_rows("names.csv", [{"id": i, "name": name} for i, name in zip(ids, names, strict=True)])
    write_rows("flags.csv", [{"id": ids[k], "flag": "no" if k > 15 else "yes"} for k in range(600)])
    Path("seeds.txt").write_text("a12\na3\na300\ngone\na5\n")
    return ids


def test_the_command_says_why_and_draws_with_titles(payments, run):  # noqa: F811
    files = "edges.csv --labels flags.csv --features names.csv"
    result = run(f"cluster {files} --seed a1 --edge-type pays --draw ring.html")
    rows = {unescape(row["id"]): row for row in result.rows}
    assert sorted(rows) == sorted(payments[:10])
    expected = {"id": "'=a0", "ties": "9", "share": "0.9", "path": "a1 > =a0", "label": "yes"}
    assert rows["=a0"].items() >= (expected | {"name": SCRIPT}).items()
    page = Page(Path("ring.html").read_text("utf-8"))
    assert {SCRIPT, "Shop 9"} <= set(page.texts)
    assert "script" not in page.tags


def test_the_command_takes_many_seeds_and_merges_them(payments, run):  # noqa: F811
    line = "cluster edges.csv --seeds seeds.txt --edge-type pays"
    each, rings = run(line), run(f"{line} --merge --draw rings.html")
    found = {row["seed"]: row["found"] for row in each.rows}
    assert found == {"a12": "yes", "a3": "yes", "a300": "no", "a5": "yes"}
    assert "1 of 5 seeds are not in the graph: 'gone'" in each.err
    members = [{unescape(row["id"]) for row in rings.rows if row["ring"] == k} for k in "12"]
    assert members == [set(payments[:10]), set(payments[10:16])]
    assert len(rings.rows) == 16
    assert Page(Path("rings.html").read_text("utf-8")).tags.count("svg") == 2
    nothing = run("cluster edges.csv --seeds seeds.txt --edge-type views --merge")
    assert (nothing.status, nothing.rows) == (0, [])


def test_the_command_lists_one_side(payments, run):  # noqa: F811
    write_rows("uses.csv", [{"source": a, "target": d} for a, d in zip(*two_sided(), strict=True)])
    rows = run("cluster uses.csv --side other --seed", "account 3").rows
    assert sorted(row["id"] for row in rows) == [f"device {k}" for k in range(4)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--seeds seeds.txt -o seeds.txt", "is an input"),
        ("--seeds nowhere.txt", "nowhere.txt"),
        ("--seeds other.txt", "has no id of the graph"),
        ("--seed a1 --draw ring.png", "ring.html"),
        ("--seed a1 --edge-type sells", "no edge has the type 'sells'"),
        ("--seed a1 --side other", "not two-sided"),
    ],
)
def test_mistakes_in_the_command_are_named(payments, run, options, message):  # noqa: F811
    Path("other.txt").write_text("x1\nx2\n")
    result = run(f"cluster edges.csv {options}")
    assert (result.status, result.out) == (1, "")
    assert message in result.err
