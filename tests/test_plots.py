import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

import noisygraph as ng

DATA = ng.generators.block_model(150, 3, homophily=0.95, n_features=4, random_state=0)


@pytest.fixture
def ax():
    """Axes that must also survive being drawn."""
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


@pytest.fixture(scope="module")
def found():
    return ng.local_cluster(DATA.graph, [0], labels=DATA.labels)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_history_draws_each_loss(ax):
    with pytest.raises(ValueError, match="has been fitted"):
        ng.plots.history(ng.RNCGLN(), ax)
    model = ng.RNCGLN(random_state=0).fit(DATA.graph, DATA.features, DATA.labels)
    lines = ng.plots.history(model, ax).get_lines()
    for line, name in zip(lines, ("loss", "label_loss", "graph_loss"), strict=True):
        np.testing.assert_array_equal(line.get_ydata(), model.history_[name])


def test_cluster_draws_every_cut_edge_and_rings_the_members(ax, found):
    inside = np.isin(DATA.graph.ids, found.nodes)
    i, j, _ = DATA.graph.edges()
    cut, within, members, boundary = ng.plots.cluster(DATA.graph, found, ax).collections
    assert len(cut.get_segments()) == np.count_nonzero(inside[i] != inside[j]) > 0
    assert len(within.get_segments()) == np.count_nonzero(inside[i] & inside[j])
    radii = [np.hypot(*points.get_offsets().T) for points in (members, boundary)]
    assert radii[0].max() < radii[1].min()


def test_a_large_cluster_is_cut_and_says_so(ax, found):
    ng.plots.cluster(DATA.graph, found, ax, max_nodes=12)
    assert f"members (8 of {len(found.nodes)})" in legend(ax)


def test_the_profile_marks_the_cluster(ax, found):
    profile, mark = ng.plots.sweep_profile(found, ax).get_lines()
    np.testing.assert_array_equal(profile.get_ydata(), found.profile.conductances)
    assert mark.get_xydata().tolist() == [[len(found.nodes), found.conductance]]


def test_confusion_shows_class_names_as_text(ax):
    names = np.array(["$5 to $\\x", "b", "c"], object)
    report = ng.audit(DATA.graph, DATA.features, names[DATA.labels])
    ng.plots.confusion(report, ax)
    np.testing.assert_array_equal(ax.images[0].get_array(), report.confusion)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["\\$5 to \\$\\x", "b", "c"]


def test_accuracy_is_the_mean_of_runs_in_order_of_noise(ax):
    ng.plots.accuracy_against_noise([0.5, 0], {"ours": [[0.5, 1], [1, 1]], "peer": [0.2, 0.9]}, ax)
    assert ax.get_lines()[0].get_xydata().tolist() == [[0, 1], [0.5, 0.75]]
    assert legend(ax) == ["ours", "peer"]
    with pytest.raises(ValueError, match=r"accuracies\['ours'\] has shape \(3,\)"):
        ng.plots.accuracy_against_noise([0, 0.5], {"ours": [1, 1, 1]}, ax)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        ng.plots.accuracy_against_noise([0], {"ours": [1]})
