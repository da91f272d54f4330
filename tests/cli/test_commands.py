import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import noisygraph as ng
from noisygraph import cli
from noisygraph.cli import build_parser
from noisygraph.cli.inputs import read_problem
from noisygraph.data.problem import check_problem
from noisygraph.files.writing import unescape
from tests.cli.conftest import read_rows, write_rows
from tests.review.conftest import data_of

FILES = "edges.csv --labels labels.csv --features features.csv"
CLASSIFY = f"classify {FILES} --model diffusion"


def accuracy(rows, shop):
    predicted = {unescape(row["id"]): unescape(row["label"]) for row in rows}
    assert predicted.keys() == shop.truth.keys()
    return np.mean([predicted[node] == label for node, label in shop.truth.items()])


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ("", "people people"),
        ("Model", "model model"),
        ("gpt=model", "people model"),
        ("rule gpt=model", "rule model"),
    ],
)
def test_made_by_names_the_kind_of_all_sources_or_of_one(shop, options, kinds):
    write_rows("votes.csv", [{"id": k, "ann": x, "gpt": x} for k, x in shop.truth.items()])
    told = " ".join(f"--made-by {option}" for option in options.split())
    given = problem(f"--labels votes.csv --label-column ann --label-column gpt {told}").arguments
    said = check_problem(
        given["graph"], None, given["labels"], made_by=given["made_by"]
    ).annotations
    assert dict(zip(said.source_names, said.made_by, strict=True)) == dict(
        zip(["ann", "gpt"], kinds.split(), strict=True)
    )


@pytest.mark.parametrize(
    ("option", "message"), [("llm", "not one of people"), ("gpt=model", "have only one")]
)
def test_a_mistaken_made_by_is_named(shop, run, option, message):
    result = run(f"{CLASSIFY} --made-by {option}")
    assert result.status
    assert message in result.err


@pytest.mark.parametrize("model", ["rncgln", "diffusion"])
def test_classify_corrects_labels_and_predict_repeats_it(shop, run, model):
    result = run(f"classify {FILES} --model {model} --save shop.model")
    assert list(result.rows[0]) == ["id", "label", "probability"]
    assert accuracy(result.rows, shop) > 0.96
    assert all(1 / 3 <= float(row["probability"]) <= 1 for row in result.rows)
    assert "edges.csv: 240 nodes" in result.err

    shuffled = [dict(reversed(row.items()), extra=1) for row in read_rows("features.csv")]
    write_rows("new.csv", shuffled)
    assert run("predict shop.model edges.csv --features new.csv -o out.csv").out == ""
    assert accuracy(read_rows("out.csv"), shop) > 0.96


def test_no_cell_is_a_formula_and_predictions_read_back_as_labels(shop, run):
    run(f"{CLASSIFY} -o first.csv")
    assert not re.search(r"(^|,)=", Path("first.csv").read_text("utf-8"), re.MULTILINE)
    assert (
        accuracy(run("classify edges.csv --labels first.csv --model diffusion").rows, shop) > 0.95
    )


def test_a_node_with_only_features_is_predicted_from_them(shop, run):
    rows = read_rows("features.csv")
    write_rows("features.csv", rows + [row | {"id": f"new {row['id']}"} for row in rows[:40]])
    new = [row for row in run(CLASSIFY).rows if row["id"].startswith("new ")]
    assert sum(unescape(row["label"]) == shop.truth[row["id"][4:]] for row in new) >= 34


def test_predict_names_a_missing_feature(shop, run):
    run(f"{CLASSIFY} --save shop.model")
    rows = [{k: v for k, v in row.items() if k != "w"} for row in read_rows("features.csv")]
    write_rows("new.csv", rows)
    assert "no column 'w'" in run("predict shop.model edges.csv --features new.csv").err
    assert "so give --features" in run("predict shop.model edges.csv").err


def test_predict_knows_the_numbered_nodes_of_a_model_from_python(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = ng.generators.block_model(90, 3, homophily=0.95, random_state=0)
    ng.DiffusionClassifier().fit(data.graph, None, data.labels).save("model")
    pairs = [*zip(*data.graph.edges()[:2], strict=True), *((k, f"new{k}") for k in range(9))]
    write_rows("new.csv", [{"from": i, "to": j} for i, j in pairs])
    new = [int(row["label"]) for row in run("predict model new.csv").rows[90:]]
    assert new == data.labels[:9].tolist()


def test_cluster_takes_classes_flags_or_scores(shop, run):
    members = {node for node, label in shop.truth.items() if label == shop.truth["007"]}
    for name, (yes, no) in {"flags": ("Yes", "no"), "scores": (0.9, 0.2)}.items():
        values = {node: yes if node in members ^ shop.changed else no for node in shop.truth}
        write_rows(f"{name}.csv", [{"id": node, "label": v} for node, v in values.items()])
    for labels in ("labels.csv", "flags.csv", "scores.csv", "flags.csv --target YES"):
        rows = run(f"cluster edges.csv --seed 007 --labels {labels}").rows
        assert len({unescape(row["id"]) for row in rows} ^ members) <= 8


def test_a_review_goes_back_in_and_is_carried_on(shop, run):
    assert run(f"audit {FILES} -o one").status == 0
    assert {path.name for path in Path("one").iterdir()} == {
        "cleaned.csv",
        "labels.csv",
        "edges.csv",
        "report.html",
    }
    labels, edges = read_rows("one/labels.csv"), read_rows("one/edges.csv")
    assert len({unescape(row["id"]) for row in labels[:24]} & shop.changed) >= 21
    chances = [float(row["spurious_probability"]) for row in edges]
    assert chances == sorted(chances, reverse=True)

    for row, verdict in zip(labels, ["ok", "suggested", "wrong"], strict=False):
        row["verdict"] = verdict
    edges[0]["verdict"], edges[1]["verdict"] = "wrong", "ok"
    write_rows("one/labels.csv", labels)
    write_rows("one/edges.csv", edges)
    assert run(f"audit {FILES} --verified one -o two").status == 0
    for name, first, verdicts in (
        ("labels", labels, [labels[0]["label"], labels[1]["suggested"], "wrong"]),
        ("edges", edges, ["wrong", "ok"]),
    ):
        second, n = read_rows(f"two/{name}.csv"), len(verdicts)
        assert len(second) == len(first)
        assert [row["key"] for row in second[-n:]] == [row["key"] for row in first[:n]]
        assert [row["verdict"] for row in second if row["verdict"]] == verdicts

    predicted = {row["id"]: row["label"] for row in run(f"{CLASSIFY} --verified two").rows}
    assert predicted[labels[0]["id"]] == labels[0]["label"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_verdicts_are_never_overwritten(shop, run, encoding):
    audit = "audit edges.csv --labels labels.csv --top 5 -o one"
    assert [run(audit).status, run(audit).status] == [0, 0]
    rows = read_rows(sheet := Path("one/labels.csv"))
    write_rows(sheet, [*rows[:4], rows[4] | {"verdict": "ask the buyer"}])
    sheet.write_text(sheet.read_text("utf-8").replace(",", ";"), encoding)
    before = snapshot()
    for line in (audit, f"{CLASSIFY} -o {sheet}"):
        assert "holds a reviewer's verdicts" in run(line).err
    assert snapshot() == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("classify edges.csv", "--labels"),
        ("classify edges.csv --labels nope.csv", "nope.csv: No such file"),
        ("classify . --labels labels.csv", "a folder must hold the parts of one table"),
        (f"{CLASSIFY} -o ./labels.csv", "is an input"),
        (f"{CLASSIFY} --save features.csv", "is an input"),
        (f"{CLASSIFY} -o same --save same", "both name"),
        (f"{CLASSIFY} -o no/out.csv", "no folder"),
        (f"{CLASSIFY} -o .", "a folder or a device"),
        (f"{CLASSIFY} -o out.xlsx", "call it out.csv"),
        (f"{CLASSIFY} -o out.csv --label-column kind", "no column 'kind'; its columns are 'id'"),
        (f"{CLASSIFY} --header edges --no-header edges", "contradicts"),
        (f"{CLASSIFY} --encoding klingon", "no encoding 'klingon'"),
        (f"audit {FILES} -o .", "is an input"),
        (f"audit {FILES} -o labels.csv", "no folder"),
        (
            f"audit {FILES} -o new --feature-id-column u --feature-columns v",
            "no id in features.csv",
        ),
        ("predict labels.csv edges.csv", "not a graph or model"),
        ("cluster edges.csv --seed 07 -o out.csv", "'07' is not a node"),
        ("cluster edges.csv --seed 7 --labels labels.csv --target Bots", "'Bots' is not a class"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(shop, run, line, cause):
    before, result = snapshot(), run(line)
    assert result.status in (1, 2)
    assert result.err.splitlines()[-1].startswith("noisygraph: error: ")
    assert cause in result.err.splitlines()[-1]
    assert (result.out, snapshot()) == ("", before)


@pytest.mark.parametrize("name", ["edges.csv", "report.html"])
def test_an_audit_keeps_files_that_only_share_its_names(shop, run, name):
    Path("data").mkdir()
    Path("data", name).write_text("from,to\n")
    assert "not from an audit" in run(f"audit {FILES} -o data").err


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt, 130), (OSError("full"), 1)])
def test_a_failed_save_leaves_no_output(shop, run, monkeypatch, failure, status):
    def save(self, path):
        path.write_text("half")
        raise failure

    monkeypatch.setattr(ng.DiffusionClassifier, "save", save)
    before = snapshot()
    assert run(f"{CLASSIFY} -o out.csv --save shop.model").status == status
    assert snapshot() == before


@pytest.mark.parametrize("command", ["classify", "predict", "audit", "cluster", "demo"])
def test_each_help_has_an_example_that_parses(run, command):
    example = run(f"{command} --help").out.split("example:")[1].split()
    assert example[:2] == ["noisygraph", command]
    assert build_parser().parse_args(example[1:]).run.__name__ == command


def test_the_demo_beats_its_baselines_without_any_extra_and_its_next_step_works(
    tmp_path, monkeypatch, run
):
    monkeypatch.chdir(tmp_path)
    Path("noisygraph-demo").mkdir()
    blocked = "import sys; sys.modules.update(pyarrow=None, matplotlib=None, dask=None)"
    script = f"{blocked}; import runpy; runpy.run_module('noisygraph', run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script, "demo"], capture_output=True, text=True, check=True
    )
    scores = list(map(float, re.findall(r" (\d\.\d{3})$", done.stdout, re.MULTILINE)))
    spreading, closed_form, network, flags, plain, weighted, given, cleaned = scores
    assert min(closed_form, network) > spreading + 0.1
    assert weighted > max(flags, plain) + 0.1
    assert cleaned > given + 0.1

    assert "noisygraph-demo-2/report.html" in done.stdout
    assert "not empty" in run("demo -o noisygraph-demo-2").err
    monkeypatch.chdir("noisygraph-demo-2")
    page = data_of(Path("report.html").read_text("utf-8"))
    write_rows("verdicts.csv", [card["row"] | {"verdict": "Garden"} for card in page["labels"][:2]])
    result = run(done.stdout.split("  noisygraph ")[1].replace("\\", ""))
    assert (result.status, "from 1 spot check" in result.err) == (0, True)


def test_predict_scores_and_explains_single_nodes(shop, run):
    assert "weighed the experts" in run(f"{CLASSIFY} --save m").err
    predict = "predict m edges.csv --features features.csv"
    whole, some = run(predict), run(f"{predict} --node p20 --node 007 --explain")
    assert some.rows == [next(x for x in whole.rows if x["id"] == node) for node in ("p20", "007")]
    assert "240 of the 240 nodes read were in the fit" in whole.err
    assert "\n0 of the 240" in run(f"{predict} --no-same-ids").err
    assert some.err.count("  in all") == 2
    assert "needs --node" in run(f"{predict} --explain").err


def test_predict_reads_each_column_as_the_fit_did(shop, run):
    sizes = dict(zip(sorted(set(shop.truth.values())), ["38", "40", "XL"], strict=True))
    rows = [
        {"id": node, "size": sizes[label], "price": k % 7 or "", "made": f"13/01/20{k % 20:02}"}
        for k, (node, label) in enumerate(shop.truth.items())
    ]
    write_rows("items.csv", rows)
    fit = run("classify --labels labels.csv --features items.csv --model diffusion --save model")
    assert "read as categories: 'size'" in fit.err
    assert "read as dates: 'made'" in fit.err
    new = [{"Made": "", "Size": size, "Price": 1, "id": f"n{size}"} for size in ("38", "40")]
    write_rows("new.csv", new)
    predicted = [unescape(row["label"]) for row in run("predict model --features new.csv").rows]
    assert [sizes[label] for label in predicted] == ["38", "40"]
    assert accuracy(run("predict model --features items.csv edges.csv").rows, shop) > 0.96


def problem(line):
    options = build_parser().parse_args(f"classify {line}".split())
    options.client = None
    return read_problem(options)


def test_every_form_of_labels_reaches_the_fit(shop, run):
    rows = [
        {
            "id": row["id"],
            "gpt": row["category"],
            "rule": shop.truth[row["id"]] if k % 2 else "",
            "batch": k % 4,
        }
        for k, row in enumerate(read_rows("labels.csv"))
    ]
    write_rows("wide.csv", rows)
    classes = set(shop.truth.values())
    chances = [
        {"id": n, **{c: 0.8 if c == t else 0.1 for c in classes}} for n, t in shop.truth.items()
    ]
    write_rows("model.csv", chances)
    arguments = problem("edges.csv --labels wide.csv --probabilities model.csv").arguments
    del arguments["client"]
    said = check_problem(**arguments).annotations
    assert (said.source_names.tolist(), len(said.nodes)) == (["gpt", "rule"], 360)
    assert (len(said.group_names), said.probabilities.max()) == (4, pytest.approx(0.8))
    for files in (
        "edges.csv --probabilities model.csv",
        "--labels wide.csv --features features.csv",
    ):
        assert accuracy(run(f"classify {files} --model diffusion").rows, shop) > 0.9


def test_a_list_of_ids_is_known_positives(shop):
    members = [node for node, label in shop.truth.items() if label == "Boots"]
    write_rows("known.csv", [{"id": node} for node in members[::2]])
    arguments = problem("edges.csv --labels known.csv").arguments
    del arguments["client"]
    read = check_problem(**arguments)
    assert read.annotations.positives_only
    assert set(read.graph.ids[read.annotations.nodes]) == set(members[::2])


def test_scores_are_not_taken_for_classes(shop, run):
    write_rows("scores.csv", [{"id": n, "score": k / 240} for k, n in enumerate(shop.truth)])
    assert "has scores" in run("classify edges.csv --labels scores.csv").err


def test_a_reviewer_sees_a_title_by_default(shop):
    for name in ("Title", "blurb"):
        write_rows("items.csv", [{"id": "7", "x": 1, name: "Red boot"}])
        inputs = problem("edges.csv --labels labels.csv --features items.csv")
        shown = dict(zip(inputs.data.graph.ids, inputs.shown[name], strict=True))
        assert (shown["7"], shown["007"]) == ("Red boot", "")


def test_a_scheduler_gives_the_fit_its_client(shop, run, monkeypatch):
    def fit(self, *, client, **_):
        raise ValueError(f"fitting on {client}")

    monkeypatch.setattr(cli, "connect", lambda address: nullcontext(f"a client of {address}"))
    monkeypatch.setattr(ng.DiffusionClassifier, "fit", fit)
    assert "fitting on a client of ours" in run(f"{CLASSIFY} --scheduler ours").err
