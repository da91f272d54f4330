"""Labels, features, graphs and ids in the forms that users have, and their mistakes."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import noisygraph as ng
from tests.cluster.toys import assert_same, cliques, planted

FLAG_FORMS = {
    "list": lambda flags: flags.tolist(),
    "int64": lambda flags: flags.astype(np.int64),
    "uint8": lambda flags: flags.astype(np.uint8),
    "float64": lambda flags: flags.astype(float),
    "float32": lambda flags: flags.astype(np.float32),
    "strided": lambda flags: np.stack([flags, flags], axis=1)[:, 0],
    "mapping": lambda flags: dict(enumerate(flags)),
    "function": lambda flags: flags.take,
    "shuffled Series": lambda flags: pd.Series(flags).sample(frac=1, random_state=0),
    "integer classes": lambda flags: np.where(flags, 7, np.arange(len(flags)) % 5),
    "text classes": lambda flags: np.where(flags, "ring", "honest"),
}
GAP_FORMS = {
    "None": lambda flags, gap: [None if g else f for f, g in zip(flags, gap, strict=True)],
    "-1": lambda flags, gap: np.where(gap, -1, flags),
    "masked": lambda flags, gap: np.ma.array(flags, mask=gap),
    "mapping": lambda flags, gap: {i: flags[i] for i in np.flatnonzero(~gap).tolist()},
    "Series": lambda flags, gap: pd.Series(flags)[~gap][::-1],
    "text": lambda flags, gap: np.where(gap, "", np.where(flags, "a", "b")),
    "-1 among text": lambda flags, gap: [
        -1 if g else "ba"[int(f)] for f, g in zip(flags, gap, strict=True)
    ],
}


@pytest.mark.parametrize("form", FLAG_FORMS)
def test_every_form_of_flags_gives_one_result(form):
    data = planted()
    assert_same(
        *(
            ng.local_cluster(data.graph, data.seed, labels)
            for labels in (data.flags, FLAG_FORMS[form](data.flags))
        )
    )


@pytest.mark.parametrize("form", GAP_FORMS)
def test_every_form_of_unscored_gives_one_result_and_is_not_no(form):
    data = planted()
    gap = (np.random.default_rng(0).random(3000) < 0.5) & (np.arange(3000) != data.seed)
    given, nan, no = (
        ng.local_cluster(data.graph, data.seed, labels)
        for labels in (
            GAP_FORMS[form](data.flags, gap),
            np.where(gap, np.nan, data.flags),
            data.flags & ~gap,
        )
    )
    assert_same(given, nan)
    assert given.nodes.tolist() != no.nodes.tolist()


def test_the_target_is_the_seeds_commonest_class_unless_named():
    data = planted()
    seeds, labels = np.flatnonzero(data.members)[:3], data.classes.copy()
    labels[seeds[0]] = 9
    expected = ng.local_cluster(data.graph, seeds, labels == 0)
    assert_same(ng.local_cluster(data.graph, seeds, labels), expected)
    assert_same(ng.local_cluster(data.graph, seeds, np.sign(labels), target=0), expected)


def test_with_a_base_rate_a_function_is_asked_only_about_the_nodes_met():
    data, asked = planted(30_000), []

    def labels(nodes):
        asked.extend(nodes.tolist())
        return data.flags[nodes]

    cluster = ng.local_cluster(data.graph, data.seed, labels, base_rate=0.2)
    assert len(asked) == len(set(asked)) == cluster.n_read < 10_000
    assert data.f1(cluster.nodes) > 0.97


@pytest.mark.parametrize(
    "ids",
    [
        ["sku#1", "red shoe", "007", "7", "NA", "Zoë", *"abcd"],
        2**53 + np.arange(10) * 10**12,
        [(k, "x") for k in range(10)],
    ],
)
def test_nodes_go_in_and_come_out_as_the_users_ids(ids):
    graph = ng.Graph(cliques(2), ids)
    assert set(ng.local_cluster(graph, [ids[1]]).nodes.tolist()) == set(ids[:5])
    assert ng.flow_diffusion(graph, {ids[1]: 9}).nodes.tolist()[0] == ids[1]


@pytest.mark.parametrize(
    "form", [sp.coo_array, sp.csc_matrix, sp.lil_array, sp.dok_array, sp.bsr_array, sp.dia_matrix]
)
def test_every_sparse_format_gives_one_result(form):
    assert_same(ng.local_cluster(form(cliques(4)), [7]), ng.local_cluster(cliques(4), [7]))


def test_a_saved_graph_gives_the_same_result(tmp_path):
    data = planted()
    data.graph.save(tmp_path / "graph")
    mapped = ng.load(tmp_path / "graph")
    assert_same(*(ng.local_cluster(g, data.seed, data.flags) for g in (mapped, data.graph)))


def test_a_mapping_and_an_array_agree_where_the_seeds_see_only_classes_0_and_1():
    data = planted(900, 300, 10, 0.95)
    for seed in np.flatnonzero(data.members)[:5]:
        forms = data.classes, dict(enumerate(data.classes.tolist())), data.classes.take
        first, *others = (ng.local_cluster(data.graph, seed, labels) for labels in forms)
        assert data.f1(first.nodes) > 0.97
        for other in others:
            assert_same(first, other)


def test_only_the_chosen_types_of_edge_are_followed():
    data, rng = planted(), np.random.default_rng(0)
    ends = np.hstack([data.graph.edges()[:2], rng.integers(3000, size=(2, 90_000))])
    types = np.repeat(["pays", "views"], [data.graph.n_edges, 90_000])
    graph = ng.Graph.from_edges(*ends, types=types)
    alone = ng.local_cluster(data.graph, data.seed)
    assert_same(ng.local_cluster(graph, data.seed, edge_types="pays"), alone)
    assert not ng.local_cluster(graph, data.seed, edge_types=["views"]).found
    assert_same(ng.local_clusters(graph, [data.seed], edge_types=["pays"])[0], alone)
    flows = (
        ng.flow_diffusion(g, {data.seed: 500}, edge_types=chosen)
        for g, chosen in ((graph, "pays"), (data.graph, None))
    )
    np.testing.assert_array_equal(*(flow.potentials for flow in flows))
    with pytest.raises(ValueError, match="no edge has the type 'sells'"):
        ng.local_cluster(graph, 0, edge_types="sells")


def examples(data, count):
    return [np.flatnonzero(side)[:count] for side in (data.members, ~data.members)]


@pytest.mark.parametrize("kind", ["dense", "badly scaled", "counts", "table"])
def test_examples_train_a_classifier_that_helps(kind):
    data = planted(degree=8, homophily=0.45)
    features = {
        "dense": data.features,
        "badly scaled": (data.features + 50) * np.logspace(-6, 6, 32),
        "counts": sp.csr_array(np.hstack([data.features, -data.features]) > 1),
        "table": pd.DataFrame(data.features).assign(kind="shop").mask(np.eye(3000, 33) > 0)[::-1],
    }[kind]
    seeds, outside = examples(data, 10)
    plain, trained = (
        ng.local_cluster(data.graph, seeds, outside=outside, features=f) for f in (None, features)
    )
    assert data.f1(trained.nodes) > max(0.7, data.f1(plain.nodes))
    assert "higher labels" in trained.evidence


def test_one_seed_is_enough_to_train_on():
    data = planted()
    cluster = ng.local_cluster(data.graph, data.seed, features=data.features)
    assert data.f1(cluster.nodes) > 0.97
    assert "higher labels" in cluster.evidence


def test_guessed_examples_do_not_confirm_themselves():
    graph, _ = ng.generators.local_random_graph(2000, 1, 0, 0.005, random_state=0)
    features = np.random.default_rng(0).standard_normal((2000, 300))
    assert not any(ng.local_cluster(graph, seed, features=features).found for seed in range(4))


def test_the_bounds_are_the_slides_formulas():
    assert ng.f1_bound_without_labels(2) == pytest.approx(1 / (1 + 1 / 2 + 1 / 8))
    assert ng.f1_bound_with_labels(2, 0.7, 0.9) == pytest.approx(1 / (1 + 0.05 + 0.075 + 0.0125))
    assert ng.f1_bound_with_labels(0.1, 1, 1) == 1
    assert ng.f1_bound_with_labels(0, 0.5, 0.5) == ng.f1_bound_without_labels(0) == 0
    with pytest.raises(ValueError, match="a0 must be from 0 to 1"):
        ng.f1_bound_with_labels(1, 80, 0.8)


ONES, BAD = np.ones((10, 2)), np.where(np.arange(10) == 3, np.nan, 1.0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": [10]}, "seeds: 10 is not a node"),
        ({"seeds": [-1]}, "seeds: -1 is not a node"),
        ({"seeds": "absent"}, "seeds: 'absent' is not a node"),
        ({"seeds": []}, "seeds is empty"),
        ({"outside": [0]}, "0 is in both seeds and outside"),
        ({"seeds": [0, 1], "max_size": 1}, "max_size is 1, but seeds has 2"),
        ({"mass": 0}, "mass must be above 0"),
        ({"mass": np.nan}, "mass must be finite"),
        ({"epsilon": 2}, "epsilon must be from 0 to 1"),
        ({"base_rate": 20}, "base_rate must be from 0 to 1"),
        ({"method": "heat"}, 'method must be "flow" or "pagerank"'),
        ({"rounding": "support"}, "pass mass too"),
        ({"sink": "unit", "mass": 5, "method": "pagerank"}, "has no sinks"),
        ({"sink": np.ones(3), "mass": 5}, "one number for each of the 10 nodes"),
        ({"sink": BAD, "mass": 5}, r"sink\[3\] is nan"),
        ({"labels": [1, 0]}, r"labels has shape \(2,\)"),
        ({"labels": np.nan_to_num(BAD, nan=1.5)}, "labels has 1.5 for node 3"),
        ({"labels": np.array([1, -1] * 5), "mass": 5}, "-1 means unlabelled"),
        ({"labels": ["a", "-1"] * 5}, "-1 means unlabelled"),
        ({"edge_types": "pays"}, "edges have no types"),
        ({"labels": [None] + ["a"] * 9}, "no seed has one"),
        ({"labels": lambda nodes: True}, "must take an array of ids"),
        ({"labels": {"0": True, "1": False}}, "'0' is not a node"),
        ({"labels": ["a"] * 10, "target": "A"}, "no node has that class"),
        ({"target": 3}, "there are no labels"),
        ({"features": ONES[:3]}, r"features has shape \(3, 2\)"),
        ({"features": ONES * np.nan_to_num(BAD, nan=np.inf)[:, None]}, "inf in row 3"),
        ({"features": ONES, "labels": BAD}, "would both supply the flags"),
        ({"gamma": 1}, "pass features too"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ng.local_cluster(cliques(2), **{"seeds": [0]} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": [0]}, "source must map node ids to mass"),
        ({"source": {}}, "source is empty"),
        ({"source": {10: 1}}, "source: 10 is not a node"),
        ({"source": {0: -1}}, r"source\[0\] must be finite and at least 0"),
        ({"tol": 0}, "tol must be above 0"),
        ({"features": ONES}, "pass gamma too"),
    ],
)
def test_mistakes_in_a_diffusion_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ng.flow_diffusion(cliques(2), **{"source": {0: 5}} | arguments)


@pytest.mark.parametrize("other", range(1, 5))
def test_any_neighbour_of_a_hub_can_show_that_a_function_gives_classes(other):
    star = ng.Graph.from_edges(np.zeros(2000, int), np.arange(1, 2001))
    with pytest.raises(ValueError, match="labels are classes, but no seed has one"):
        ng.local_cluster(star, [0], lambda ids: np.where(ids == other, 2, -1), mass=100)
