from xml.etree import ElementTree

import numpy as np
import pytest

import noisygraph as ng
from noisygraph.report import render_report
from noisygraph.report.drawing import Painter

HOSTILE = '"><script>alert(1)</script>&amp;'


def parse(page):
    """Parse the body strictly, so that any unescaped text is an error or a stray element."""
    return ElementTree.fromstring(page[page.index("<body>") : page.index("</html>")])


def text_of(element):
    return " ".join(element.itertext())


def audit(n_classes=3, features=True, as_text=True):
    data = ng.generators.block_model(60 * n_classes, n_classes, random_state=0)
    graph, labels = data.graph, ng.noise.flip_labels(data.labels, 0.15, random_state=0).labels
    if as_text:
        graph = ng.Graph(graph, ids=[f"{HOSTILE}{k}" for k in graph.ids])
        labels = [f"{HOSTILE}{label}" for label in labels]
    return ng.audit(graph, data.features if features else None, labels)


@pytest.fixture(scope="module")
def report():
    return audit()


def test_the_page_is_self_contained_and_text_stays_text(report):
    page = render_report(report, HOSTILE)
    body = parse(page)
    assert "<script" not in page
    assert not {"src", "href"} & {name for element in body.iter() for name in element.attrib}
    assert body.find("h1").text == HOSTILE


def test_the_page_shows_the_reports_figures_and_worst_suspects(report):
    body = parse(render_report(report))
    assert f"{report.noise_rate:.1%} wrong" in text_of(body)
    assert "The graph helps" in text_of(body)
    confusion, labels, edges, _ = body.findall("section")
    worst = report.label_table(24)["id"].tolist()
    assert [heading.text for heading in labels.iter("h3")] == worst
    assert len(list(labels.iter("svg"))) == 24
    assert report.edge_table(1)["target"][0] in next(edges.iter("h3")).text
    shown = [float(cell.text or 0) for cell in confusion.iter("td")]
    np.testing.assert_allclose(shown, 100 * report.confusion.ravel(), atol=0.5)


def test_many_integer_classes_and_no_features():
    body = parse(render_report(audit(25, features=False, as_text=False)))
    assert len(list(body.iter("td"))) == 20 * 20
    assert "the 20 largest classes" in text_of(body)
    assert "Features:" not in text_of(body)


def test_a_hub_is_thinned_in_proportion():
    star = ng.Graph.from_edges(np.zeros(700, int), np.arange(1, 701))
    labels = np.repeat([0, 1, 2, -1], [101, 400, 100, 100])
    drawing = ElementTree.fromstring(Painter(star, labels, 0, 1).node(0))
    tones = [circle.get("class") for circle in drawing.iter("circle")]
    assert tones == ["first"] * 3 + ["second"] * 8 + ["other"] * 2 + ["unlabelled"] * 2
    assert "and 686 more" in text_of(drawing)


def test_an_edge_is_drawn_with_its_shared_neighbours():
    graph = ng.Graph.from_edges([0, 0, 1, 0, 1], [1, 2, 2, 3, 4])
    drawing = ElementTree.fromstring(Painter(graph, np.zeros(5, int), 0, 0).edge(0, 1))
    assert sorted(line.get("class") for line in drawing.iter("line")) == ["link"] * 4 + ["suspect"]
    across = {c.find("title").text[0]: float(c.get("cx")) for c in drawing.iter("circle")}
    assert sorted(across, key=across.get) == list("30214")
