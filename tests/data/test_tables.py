"""Tables as users have them: each kind of column, in each library, now and at prediction."""

import logging
import sys
import tracemalloc
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.base import is_classifier

import noisygraph as ng
from noisygraph.data.encoding.scaling import Scaling
from noisygraph.data.features import dense, has_features
from noisygraph.data.graph import as_graph
from noisygraph.data.problem import check_problem

N = 300
RNG = np.random.default_rng(0)
TRUTH = RNG.integers(3, size=N)
LABELS = np.where(np.arange(N) < 150, TRUTH, -1)
IDS = np.array([f"n{k}" for k in range(N)], object)
RING = ng.Graph.from_edges(IDS, np.roll(IDS, 1), nodes=IDS)
AMOUNT = TRUTH + RNG.normal(0, 0.1, N)
DAYS = [date(2024, 1, 1) + timedelta(int(7 * RNG.integers(50) + 2 * c)) for c in TRUTH]


def sentences(words, space=" "):
    """Each has one of its class's two words, among those that all classes use."""
    return [
        space.join(RNG.permutation([words[2 * c + RNG.integers(2)], *RNG.choice(words[6:], 3)]))
        for c in TRUTH
    ]


def with_gaps(values):
    return [None if k % 25 == 3 else value for k, value in enumerate(values)]


TITLES = sentences(["shoe", "boot", "tea", "coffee", "saw", "drill", "new", "big", "red", "sale"])
COLUMNS = {
    "number": with_gaps(AMOUNT),
    "category": with_gaps(np.array(["red shoe", "NA", "7"])[TRUTH].tolist()),
    "text": with_gaps(TITLES),
    "date": with_gaps(DAYS),
    "embedding": with_gaps((np.eye(8)[TRUTH] + RNG.normal(0, 0.1, (N, 8))).tolist()),
}
FRAME = pd.DataFrame(COLUMNS, IDS)


@pytest.fixture(autouse=True)
def _same_draws_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(1).bit_generator.state


def fit(features, graph=None, labels=LABELS):
    return ng.DiffusionClassifier().fit(graph, features, labels)


def accuracy(predicted):
    return np.mean(predicted[150:] == TRUTH[150:])


def encoded(features, graph=RING):
    given = check_problem(
        graph, features, dict(zip(as_graph(graph).ids, LABELS, strict=True))
    ).features
    return dense(Scaling.fit(given, np.random.default_rng(0)).apply(given))


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        *COLUMNS.items(),
        ("number", pd.array(with_gaps(TRUTH), "Int64")),
        ("number", with_gaps([Decimal(int(c)) for c in TRUTH])),
        ("number", ["n/a" if k % 30 == 0 else f"{x:.2f}" for k, x in enumerate(AMOUNT)]),
        ("number", pd.to_timedelta(AMOUNT, "D")),
        ("number", 1e18 + 1e6 * AMOUNT + 0.5),
        ("category", pd.Categorical(np.array([20, 10, 30])[TRUTH])),
        ("category", np.array(["01067", "80331", "20095"])[TRUTH]),
        ("category", [[1, "two", 3.5][c] for c in TRUTH]),
        ("date", with_gaps([day.isoformat() for day in DAYS])),
        ("date", pd.to_datetime(with_gaps(DAYS)).tz_localize("Asia/Tokyo")),
        ("text", sentences(["皮鞋", "靴子", "绿茶", "咖啡", "锯", "电钻", "新", "大", "红色"], "")),
        ("text", sentences(["जूता", "जीत", "चाय", "कॉफ़ी", "आरी", "चीय", "नया", "बड़ा", "लाल"])),
        ("embedding", [v and str(v) for v in COLUMNS["embedding"]]),
        ("date", pd.to_datetime(DAYS).to_period("D")),
        ("text", [title.split() for title in TITLES]),
    ],
)
def test_each_kind_of_column_is_learnt_from(kind, column):
    model = fit(pd.DataFrame({"x": column}))
    assert model.feature_kinds_ == {"x": kind}
    assert accuracy(model.predict()) > 0.9


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_the_library_and_the_order_of_rows_do_not_matter(library):
    table = library({name: list(v)[::-1] for name, v in ({"id": IDS} | COLUMNS).items()})
    np.testing.assert_allclose(encoded(table), encoded(FRAME), atol=1e-6)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.record_batch])
def test_ids_are_found_under_another_name(library):
    table = library({"sku": IDS[::-1].tolist(), "title": TITLES[::-1]})
    np.testing.assert_array_equal(encoded(table), encoded(pd.DataFrame({"title": TITLES})))


def test_ids_may_be_numbers_written_as_text_and_concat_goes_by_position():
    frame = pd.DataFrame({"x": AMOUNT})
    stacked = pd.concat([frame[:100], frame[100:].reset_index(drop=True)])
    for table in frame.set_axis(frame.index.astype(str))[::-1], stacked:
        np.testing.assert_array_equal(encoded(table, RING.adjacency), encoded(frame))


def test_a_table_of_numbers_is_its_matrix():
    matrix = np.c_[AMOUNT, RNG.normal(size=(N, 3))]
    matrix[5, 1] = np.nan
    np.testing.assert_array_equal(encoded(pd.DataFrame(matrix)), encoded(matrix))


def test_useless_columns_are_left_out_and_named(caplog):
    junk = {
        "Unnamed: 0": np.arange(N),
        "userId": RNG.choice(10**12, N, replace=False),
        "sku": [f"AB-{k:05}" for k in range(N)],
        "notes": None,
        "raw": [{"a": 1}] * N,
        "class": TRUTH,
    }
    with caplog.at_level(logging.INFO, "noisygraph"):
        model = fit(FRAME.assign(**junk), RING, pd.Series(LABELS, IDS, name="class"))
    kinds = [model.feature_kinds_[name] for name in junk]
    assert kinds == ["id", "id", "id", "empty", "unknown", "label"]
    assert "read as text: 'text'" in caplog.text
    assert "as ids, since no value repeats: 'Unnamed: 0', 'userId', 'sku'" in caplog.text
    np.testing.assert_allclose(model.predict_proba(RING, FRAME), model.predict_proba(), atol=2e-3)


@pytest.mark.parametrize("useful", ["text", "number"])
def test_junk_does_not_drown_a_useful_column(useful):
    junk = {f"x{k}": RNG.normal(size=N) for k in range(60)}
    if useful == "text":
        junk |= {f"c{k}": RNG.choice(list("abcde"), N) for k in range(20)}
    frame = pd.DataFrame({useful: COLUMNS[useful]} | junk)
    model = fit(frame)
    assert accuracy(model.predict()) > 0.9
    if useful == "number":
        assert accuracy(model.predict(None, frame.to_numpy())) > 0.9


def test_a_row_with_nothing_but_junk_has_no_features():
    frame = pd.DataFrame({"title": ["unheard", *TITLES[1:]], "junk": RNG.choice(list("ab"), N)})
    assert (
        has_features(check_problem(None, frame, TRUTH).features).tolist() == [False] + [True] * 299
    )


@pytest.mark.parametrize("column", [["so it is", "so be it"] * 150, RNG.normal(size=N)])
def test_a_gap_may_be_what_tells(column):
    values = [
        None if c == 1 else f"{v} {k}" if isinstance(v, str) else v
        for k, (c, v) in enumerate(zip(TRUTH, column, strict=True))
    ]
    frame = pd.DataFrame({"x": values, "junk": RNG.choice(list("ab"), N)})
    assert np.mean((fit(frame).predict() == 1) == (TRUTH == 1)) > 0.95


def test_columns_that_fit_the_labels_by_chance_get_no_more_weight():
    spreads = []
    for _ in range(5):
        noise = pd.DataFrame(RNG.normal(size=(N, 200))).assign(c=RNG.choice(list("ab"), N))
        weights = check_problem(None, noise, LABELS).encoder.mixed.weights[:200]
        spreads.append(np.quantile(weights, 0.98) / np.median(weights))
    assert max(spreads) < 1.1


def test_a_saved_model_reads_a_later_table_by_name(tmp_path):
    model = fit(FRAME, RING)
    model.save(tmp_path / "m")
    again = ng.load(tmp_path / "m")
    later = pl.DataFrame({"id": IDS, "extra": 1.0} | dict(reversed(COLUMNS.items())))
    assert again.feature_kinds_ == {kind: kind for kind in COLUMNS}
    np.testing.assert_allclose(again.predict_proba(RING, later), model.predict_proba(), atol=2e-3)


def test_later_rows_may_have_new_values_and_empty_columns():
    model = fit(FRAME)
    row = dict.fromkeys(COLUMNS) | {"category": "never seen", "text": "unheard of tea", "number": 1}
    assert model.predict(None, pd.DataFrame([row])).tolist() == [1]
    assert model.predict(None, pl.DataFrame([row])).tolist() == [1]


def test_whole_numbers_are_the_same_category_as_floats():
    model = fit(pd.DataFrame({"shop": pd.Categorical(10 * TRUTH)}))
    assert model.predict(None, pd.DataFrame({"shop": [20.0, 0.0, np.nan]}))[:2].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (FRAME.drop(columns="date"), "lacks 'date'"),
        (FRAME.assign(number=TITLES), r"features\['number'\] held numbers in the fit"),
        (FRAME.assign(number=np.inf), r"features\['number'\] holds infinity"),
        (FRAME.assign(embedding=[[1.0, 2.0]] * N), "lists of 8 numbers"),
        (FRAME.set_axis([f"m{k}" for k in range(N)]), "not nodes of the graph"),
        (FRAME.reset_index(drop=True)[1:], "not nodes of the graph"),
        (FRAME.rename(columns={"text": "date"}), "two columns of one name"),
        (np.zeros((N, 5)), "must be a table"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(later, message):
    encoder = check_problem(RING, FRAME, LABELS).encoder
    with pytest.raises((ValueError, TypeError), match=message):
        encoder.apply(RING, later)


def test_a_table_may_lack_rows_or_have_spare_ones_but_not_both():
    present = has_features(check_problem(RING, FRAME[2:], LABELS).features)
    assert present[:3].tolist() == [False, False, True]
    spare = pd.concat([FRAME[:2].set_axis(["p", "q"]), FRAME])
    np.testing.assert_array_equal(encoded(spare), encoded(FRAME))
    with pytest.raises(ValueError, match="none for 'n0'"):
        encoded(spare.drop("n0"))
    with pytest.raises(ValueError, match="299 rows for the graph's 300 nodes"):
        encoded(FRAME[1:].reset_index(drop=True), RING.adjacency)


def test_an_edge_table_takes_its_nodes_from_the_features():
    edges = pd.DataFrame({"source": ["n5", "n7"], "target": ["n6", "n1"]})
    graph = check_problem(edges, FRAME, LABELS).graph
    assert (graph.ids.tolist(), graph.n_edges) == (IDS.tolist(), 2)


def test_zero_is_a_value_and_nan_is_a_gap():
    flag = (TRUTH == 1)[:, None] * 1.0
    flag[-1] = np.nan
    p = fit(flag, labels=np.where(LABELS < 0, -1, LABELS == 1)).predict_proba()
    assert p[np.arange(N - 1), flag[:-1, 0].astype(int)].min() > 0.9
    assert abs(p[-1, 1] - 0.4) < 0.15


def test_a_linear_model_can_bend():
    middle = fit(AMOUNT[:, None], labels=np.where(LABELS < 0, -1, LABELS % 2)).predict()
    assert np.mean(middle == TRUTH % 2) > 0.95


def test_unused_sparse_columns_cost_nothing(tmp_path):
    wide = sp.csr_array((np.ones(N), (np.arange(N), 2**30 * TRUTH)), shape=(N, 2**33))
    model = fit(wide)
    model.save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 1e5
    assert accuracy(model.predict(None, wide)) == 1


def test_a_mapped_matrix_is_read_in_blocks(tmp_path):
    n = 400_000
    matrix = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (n, 100))
    matrix[:, ::3] = np.arange(n)[:, None]
    matrix[:, 1::3] = 1
    graph = ng.Graph(sp.csr_array((n, n)))
    tracemalloc.start()
    features = check_problem(graph, matrix, {0: 0, 1: 1}).features
    scaling = Scaling.fit(features, np.random.default_rng(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.shares_memory(features, matrix)
    assert peak < matrix.nbytes / 2
    np.testing.assert_array_equal(scaling.apply(features[5:7]), scaling.apply(features[:9])[5:7])


def test_scikit_learn_is_needed_only_for_text(monkeypatch):
    assert is_classifier(ng.DiffusionClassifier())
    for name in [name for name in sys.modules if name.startswith("sklearn")]:
        monkeypatch.setitem(sys.modules, name, None)
    assert accuracy(fit(FRAME.drop(columns="text")).predict()) > 0.9
    with pytest.raises(ImportError, match=r"\.\[text\]"):
        fit(FRAME)
