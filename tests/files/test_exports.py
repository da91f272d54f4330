"""Files as databases, spreadsheets, crowd tools and language models write them."""

import json
import struct
import zipfile
from decimal import Decimal

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import noisygraph as ng
from noisygraph.data.problem import check_problem
from tests.files.test_graphs import EDGES, edges_of
from tests.files.test_labels import read

LINKS = [{"source": i, "target": j, "weight": w} for (i, j), w in EDGES.items()]
VOTES = [(k, f"w{(k + s) % 4}", ["no", "yes"][k % 2]) for k in range(6) for s in range(3)]
ANSWERS = {str(k): ["no", "yes"][k % 2] for k in range(6)}


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("e.jsonl", json_lines(LINKS)),
        ("e.txt", json_lines(LINKS)),
        ("e.json", json.dumps(LINKS, indent=1)),
        ("e.jsonl", json.dumps(LINKS)),
        ("e.json", json.dumps([list(link.values()) for link in LINKS])),
        ("e.json", json.dumps({"meta": {"n": 3}, "result": {"rows": LINKS}})),
        ("e.json", json.dumps({"nodes": [{"id": "ann"}], "links": LINKS})),
    ],
)
def test_json_reads_like_csv(write, name, text):
    assert edges_of(ng.read_graph(write(text, name))) == EDGES


def test_json_keeps_long_ids_and_may_map_them(write):
    ids = [2**53 + 1, 10**30, "2024-01-31", "007"]
    expected = dict.fromkeys(map(str, ids), "x")
    assert read(write(json_lines({"id": k, "label": "x"} for k in ids), "l.jsonl")) == expected
    assert read(write(json.dumps(expected), "l.json")) == expected
    with pytest.raises(ValueError, match='orient="records"'):
        read(write(pd.DataFrame({"id": [1], "label": ["x"]}).to_json(), "l.json"))


def test_a_dotted_path_reaches_a_nested_field(write, tmp_path):
    records = [{"key": k, "reply": {"choices": [{"text": k * 2}]}, "tags": ["t", k]} for k in "ab"]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "l.parquet")
    for path in write(json_lines(records), "l.jsonl"), tmp_path / "l.parquet":
        assert read(path, id="key", label="reply.choices.0.text") == {"a": "aa", "b": "bb"}
        assert read(path, id="key", label="tags.1") == {"a": "a", "b": "b"}
        with pytest.raises(ValueError, match=r"row 1: 'tags'.*a list.*--classes"):
            read(path, id="key", label="tags")


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    frame = pd.DataFrame({"id": list("abc"), "label": ["07", "x y", "07"]})
    frame.to_parquet(tmp_path / "parts", partition_cols=["label"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    assert read(tmp_path / "parts") == {"a": "07", "b": "x y", "c": "07"}


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(5, 7, name="sku"), pd.Index([5, 6], name="sku"), pd.RangeIndex(5, 7)]
)
def test_parquet_keeps_the_index_of_pandas(tmp_path, index):
    pd.DataFrame({"x": [0.5, 1.5], "label": ["a", "b"]}, index).to_parquet(tmp_path / "l.parquet")
    assert read(tmp_path / "l.parquet") == {"5": "a", "6": "b"}


def test_parquet_decimals_are_whole_ids_and_exact_numbers(tmp_path):
    columns = {"id": [0, 10**20 + 1], "x": ["0.5", "2"]}
    kind = pa.decimal128(38, 10)
    table = pa.table({name: pa.array(map(Decimal, x), kind) for name, x in columns.items()})
    pq.write_table(table, tmp_path / "f.parquet")
    features = ng.read_features(tmp_path / "f.parquet")
    assert features.ids.tolist() == ["0", str(10**20 + 1)]
    assert features.matrix.tolist() == [[0.5], [2]]


@pytest.fixture
def book(tmp_path):
    """A workbook of labels, and a function that saves and reads it."""
    book = openpyxl.Workbook()
    for row in [("id", "label"), *zip("wxyz", "aabb", strict=True)]:
        book.active.append(row)

    def saved(**options):
        book.save(tmp_path / "l.xlsx")
        return "".join(read(tmp_path / "l.xlsx", **options).values())

    return book, saved


def test_a_hidden_sheet_is_read_only_by_name_and_merged_cells_fill_their_rows(book):
    book, saved = book
    old = book.copy_worksheet(book.active)
    old.title, old.sheet_state = "labels", "hidden"
    book.active.merge_cells("B2:B4")
    assert (saved(), saved(sheet="labels")) == ("aaab", "aabb")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"A3": "#N/A", "B3": "#N/A"}, "row 3: 'id' is '#N/A'"),
        ({"XFD1048576": "x"}, "column XFD and row 1048576"),
        ({"D400": "x"}, "row 400 has a cell beside the table"),
    ],
)
def test_error_cells_and_stray_ones_are_named(book, cells, message):
    book, saved = book
    for k in range(6, 300):
        book.active.append((k, "a"))
    for place, value in cells.items():
        book.active[place] = value
    with pytest.raises(ValueError, match=message):
        saved()


@pytest.mark.parametrize(
    ("name", "part", "content"),
    [
        ("l.ods", "content.xml", b'<r table:number-rows-repeated="99999"/><c office:value-type='),
        ("l.xlsb", "xl/worksheets/s.bin", b"\x94\x01\x10" + struct.pack("<4i", 0, 10**6, 0, 90)),
    ],
)
def test_a_stray_cell_is_refused_in_other_workbooks(tmp_path, name, part, content):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr(part, content)
    with pytest.raises(ValueError, match="has a stray cell"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    "names",
    [
        "id,task,worker,label",
        "_id,_unit_id,_worker_id,answer",
        "AssignmentId,HITId,WorkerId,Answer.ripe",
        "ASSIGNMENT:assignment_id,ASSIGNMENT:task_id,ASSIGNMENT:worker_id,OUTPUT:result",
        "annotation_id,id,annotator,choice",
    ],
)
def test_votes_are_found_under_the_names_of_crowd_tools(write, names):
    frame = pd.DataFrame([(k + 90, *x) for k, x in enumerate(VOTES)], columns=names.split(","))
    labels = ng.read_labels(write(frame.to_csv(index=False)))
    assert dict(zip(labels.ids, labels.values, strict=True)) == ANSWERS
    problem = check_problem(None, None, frame)
    assert problem.graph.ids.tolist() == list(range(6))
    assert len(labels.votes["id"]) == len(problem.annotations.nodes) == 18


def test_two_columns_that_could_be_voted_on_are_a_question(write):
    rows = [(k, *x) for k, x in enumerate(VOTES)]
    frame = pd.DataFrame(rows, columns=["id", "photo_id", "worker", "label"])
    with pytest.raises(ValueError, match=r"votes on 'photo_id'.*--id-column"):
        read(path := write(frame.to_csv(index=False)))
    assert read(path, id="photo_id") == ANSWERS
    with pytest.raises(ValueError, match="'photo_id', 'id' could be what labels votes on"):
        check_problem(None, None, frame)


def test_a_catalogue_with_a_model_and_a_unit_is_no_table_of_votes(write):
    rows = "".join(f"{k},M{k},{['kg', 'box'][k % 2]},{x}\n" for k, x in enumerate(ANSWERS.values()))
    assert read(write("id,model,unit,label\n" + rows)) == ANSWERS


def test_a_column_called_answer_may_be_one_of_several_sources(write):
    labels = ng.read_labels(write("id,answer,gpt\na,x,x\nb,y,y\n"))
    assert set(labels.votes["source"]) == {"answer", "gpt"}


def test_one_export_gives_the_votes_and_the_text(write, said):
    rows = "".join(f"{k},{who},{n},crate {k},{x}\n" for n, (k, who, x) in enumerate(VOTES))
    path = write("task,worker,seconds,text,label\n" + rows)
    data = ng.read_data(None, path, path)
    assert data.features.to_pydict() == {"text": [f"crate {k}" for k in range(6)]}
    assert "differs among an id's rows: 'seconds'" in said.text
    for frame in pd.read_csv(path), pl.read_csv(path):
        audit = ng.audit(None, frame, frame)
        assert audit.graph.ids.tolist() == list(range(6))
        assert check_problem(None, frame, frame).encoder.names == ["text"]


def test_a_label_that_the_tool_marks_as_rejected_is_none(write):
    path = write("id,label,answer\na,x,accept\nb,x,reject\nc,y,ignore\n")
    assert read(path) == {"a": "x", "b": None, "c": None}
    votes = pd.DataFrame(VOTES, columns=["task", "worker", "label"])
    with pytest.raises(ValueError, match=r"'status'\] may reject some votes"):
        check_problem(None, None, votes.assign(status=["Approved", "Rejected"] * 9))
    path = write("id,label,status\na,x,approved\nb,y,rejected\n")
    with pytest.raises(ValueError, match="'status' may reject some labels"):
        read(path)
    assert read(path, label="label") == {"a": "x", "b": "y"}


def test_neo4j_s_headers_and_json(write):
    graph = ng.read_graph(write(":START_ID,weight:float,:END_ID\na,2.5,b\n"))
    assert edges_of(graph) == {("a", "b"): 2.5}
    assert read(write("name,personId:ID,:LABEL\nAnn,7,Buyer\n")) == {"7": "Buyer"}
    nodes = [{"type": "node", "id": k, "labels": ["AB"[k]]} for k in range(2)]
    edge = {"type": "relationship", "id": 5, "start": {"id": 0}, "end": {"id": 1}}
    path = write(json_lines([*nodes, edge]), "all.json")
    data = ng.read_data(path, path)
    assert (data.graph.n_edges, data.labels.tolist()) == (1, ["A", "B"])


def test_raw_answers_give_the_one_class_that_they_name(write):
    answers = {
        "**tea**": "Tea",
        "Category: Green tea.": "Green tea",
        '{"label": "Tools"}': "Tools",
        "['Tea', 'tea']": "Tea",
        "green_tea": "Green tea",
        "It is not sold.": "not-sold",
        "None": "None",
        "Tea or tools": None,
        "It is not a tea": None,
        "No tea": None,
        "It cannot be tea": None,
        "Steam": None,
        "": None,
    }
    path = write(pd.DataFrame({"label": list(answers)}).rename_axis("id").to_csv())
    found = read(path, classes=["Tea", "Green tea", "Tools", "None", "sold", "not-sold"])
    assert list(found.values()) == list(answers.values())


@pytest.mark.parametrize("cell", ["x|y", '"x, y"', "\"['x', 'z']\"", "[1 2]"])
def test_several_answers_in_a_cell_are_no_class(write, cell):
    with pytest.raises(ValueError, match="has the list"):
        read(write(f"id,label\na,x\nb,y\nc,{cell}\n"))


def test_minus_100_is_refused_as_it_is_from_python(write):
    path = write("id,label\na,0\nb,1\nc,-100\n")
    for call in lambda: read(path), lambda: check_problem(None, None, [0, 1, -100]):
        with pytest.raises(ValueError, match=r"-100.*-1 means unlabelled"):
            call()
    assert read(path, unlabelled=["-100"])["c"] is None


def test_an_id_may_have_several_columns(write):
    edges = write("Bank,No,Bank,No\n1,a|b,1|a,b\n1,a|b,2,7\n", "e.csv")
    graph = ng.read_graph(edges, source=[1, 2], target=[3, 4], header=True)
    assert graph.ids.tolist() == ["1\\|a|b", "1|a\\|b", "2|7"]
    nodes = write("bank,no,x,label\n2,7,0.5,bad\n1,a|b,1.5,good\n")
    data = ng.read_data(graph, ng.read_labels(nodes, id=["bank", "no"]), nodes)
    assert data.labels.tolist() == [None, "good", "bad"]
    assert (data.feature_names, data.features[1:, 0].tolist()) == (["x"], [1.5, 0.5])
    with pytest.raises(ValueError, match="line 2: 'no' is empty"):
        read(write("bank,no,label\n2,,bad\n"), id=["bank", "no"])


def test_one_export_gives_the_nodes_and_the_edges(write):
    nodes = "_id,_labels,size,_start,_end,_type\n0,:A,5,,,\n1,:B,6,,,\n2,:A,7,,,\n"
    path = write(nodes + ",,,0,1,SELLS\n")
    assert ng.read_graph(path).n_nodes == 3
    data = ng.read_data(path, path, path)
    assert (edges_of(data.graph), data.labels.tolist()) == ({("0", "1"): 1}, [":A", ":B", ":A"])
    assert data.features["size"].to_pylist() == [5, 6, 7]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (":START_ID(Buyer),:END_ID(Shop)\nk1,k2\nk2,k1\n", {}, "bipartite"),
        ("\n".join(nx.generate_edgelist(nx.grid_2d_graph(2, 2))), {}, "--separator"),
        ("a b 1,5\nb c 2,5\n", {}, "--separator"),
        ("g1\tpp\tg2\ng2\tpp\tg3\tg1\n", {"type": 2}, "line 2.*several neighbours"),
        ('from,to,why\na,b,"5 inch\nb,c,"so"\n', {}, "line 2 has a quote"),
        ('from,to,why\na,b,"5 inch\nb,c,so\n', {}, "line 2 has a quote"),
    ],
)
def test_edges_that_would_make_another_graph_are_refused(write, text, options, message):
    with pytest.raises(ValueError, match=message):
        ng.read_graph(write(text), **options)


def test_a_separator_may_be_given_and_padding_splits_no_node(write):
    assert edges_of(ng.read_graph(write("a b 1,5\nb c 2\n"), separator=" "))["a", "b"] == 1.5
    graph = ng.read_graph(write('from,  to\n"a",  "b"\n  "b", "c, d"\n"b",\t"a"\n'))
    assert graph.ids.tolist() == ["a", "b", "c, d"]


@pytest.mark.parametrize("odd", ["01/03/24", "31/02/2024"])
def test_a_date_that_is_cut_short_or_impossible_is_named(write, odd):
    frame = pd.DataFrame({"id": list("abcd"), "day": ["31/01/2024", odd, "1/2/2024", "2/2/2024"]})
    with pytest.raises(ValueError, match=f"line 3: 'day' is '{odd}'"):
        ng.read_features(write(frame.to_csv(index=False)))
    with pytest.raises(ValueError, match=f"has '{odd}'; the others are dates"):
        check_problem(None, frame, [0, 1, 0, 1])


def test_a_csv_gives_one_model_through_pandas_and_through_the_reader(write):
    k = np.arange(60)
    columns = {
        "id": k,
        "price": [f"${37.5 * x:,.2f}" for x in k],
        "mass": [f"{x % 9},5 kg" for x in k],
        "new": np.where(k % 3, "yes", "no"),
        "day": [f"{1 + x % 28}/03/2024" for x in k],
        "v": [f"[{x}, {x % 5}]" for x in k],
        "label": np.array(["Tea", "Tools", "Tea", "tools."])[k % 4],
    }
    path = write(pd.DataFrame(columns).to_csv(index=False))
    frame, data = pd.read_csv(path), ng.read_data(None, path, path)
    ours = check_problem(data.graph, data.features, data.labels)
    theirs = check_problem(None, frame, frame["label"])
    assert ours.classes.tolist() == theirs.classes.tolist() == ["Tea", "Tools"]
    assert theirs.encoder.column_kinds() == ours.encoder.column_kinds() | {"label": "label"}
    np.testing.assert_allclose(ours.features.matrix, theirs.features.matrix, atol=1e-5)


def test_one_leading_zero_far_down_makes_a_column_of_codes(write):
    rows = "".join(f"n{k},{10_000 + k % 7}\n" for k in range(1100))
    assert ng.read_features(write(f"id,zip\n{rows}z,01067\n")).table["zip"][-1].as_py() == "01067"


def test_a_matrix_of_nodes_called_node1_and_node2_is_no_edge_list(write):
    matrix = nx.to_pandas_adjacency(nx.path_graph(["node1", "node2", "node3"]))
    with pytest.raises(ValueError, match="adjacency matrix"):
        ng.read_graph(write(matrix.to_csv()))
    assert ng.Graph(matrix.reset_index(drop=True)).n_nodes == 3
    names = ["start", "middle", "end"]
    assert ng.Graph(matrix.set_axis(names).set_axis(names, axis=1)).ids.tolist() == names


def test_a_field_of_two_shapes_is_refused_only_where_it_is_used(write):
    records = [{"id": "a", "x": "p", "label": 0}, {"id": "b", "x": {"name": "q"}, "label": 1}]
    path = write(json_lines(records), "l.jsonl")
    assert read(path) == {"a": "0", "b": "1"}
    for reader, options in [
        (ng.read_labels, {"label": "x"}),
        (ng.read_labels, {"label": "x.name"}),
        (ng.read_features, {}),
        (ng.read_graph, {"source": "id", "target": "label", "type": "x"}),
    ]:
        with pytest.raises(ValueError, match="'x' is a value in some rows and an object in others"):
            reader(path, **options)
    records[0]["x"] = None
    assert read(write(json_lines(records), "l.jsonl"), label="x.name") == {"a": None, "b": "q"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"from": 1, "to": 2, "to": 3}]', "the key 'to' twice"),
        ('[{"from": 1, "to.id": 2, "to": {"id": 3}}]', "two fields 'to.id'"),
        (json.dumps({"old": {"edges": LINKS}, "new": {"edges": LINKS}}), "--edges-sheet"),
        ('{"nodes": [{"id": "a"}], "links": [{"from": 0, "to": 1}]}', "edges join '0', '1'"),
    ],
)
def test_json_that_would_lose_cells_is_refused(write, text, message):
    with pytest.raises(ValueError, match=message):
        ng.read_graph(write(text, "e.json"))


def test_cytoscape_s_json_keeps_its_isolated_nodes(write):
    text = json.dumps(nx.cytoscape_data(nx.Graph({0: [1], 2: []})))
    assert ng.read_graph(write(text, "e.json")).n_nodes == 3


def test_a_typed_number_has_no_mark_to_misread(write, tmp_path):
    frame = pd.DataFrame({"id": [10**12, 7], "x": [1.125, 852], "y": ["1,5", "2,5"]})
    frame.to_excel(tmp_path / "f.xlsx", index=False)
    for path in tmp_path / "f.xlsx", write(frame.to_json(orient="records"), "f.json"):
        features = ng.read_features(path, decimal=",")
        assert features.ids.tolist() == ["7", str(10**12)]
        assert features.matrix.tolist() == [[852, 2.5], [1.125, 1.5]]


def test_lists_of_unequal_length_are_not_cut_to_a_matrix(write):
    path = write(json_lines([{"id": 1, "v": [1]}, {"id": 2, "v": [1, 2]}]), "f.jsonl")
    assert ng.read_data(None, features=path).features["v"].to_pylist() == [[1], [1, 2]]


@pytest.mark.parametrize("names", [["bank", "no"], ["bank", "id"], [None, None]])
def test_an_index_of_several_levels_is_one_id(tmp_path, names):
    index = pd.MultiIndex.from_arrays([[1, 1, 2], list("aba")], names=names)
    frame = pd.DataFrame({"x": [0.5, 1, 2], "label": list("pqq")}, index)
    frame.to_parquet(path := tmp_path / "l.parquet")
    data = ng.read_data(None, path, path)
    assert data.graph.ids.tolist() == ["1|a", "1|b", "2|a"]
    assert (data.labels.tolist(), data.feature_names) == (list("pqq"), ["x"])


def test_an_index_of_items_and_workers_holds_votes(tmp_path):
    frame = pd.DataFrame(VOTES, columns=["task", "worker", "label"]).set_index(["task", "worker"])
    frame.to_parquet(tmp_path / "l.parquet")
    assert read(tmp_path / "l.parquet") == ANSWERS
    assert check_problem(None, None, frame["label"]).graph.ids.tolist() == list(range(6))


def test_workers_who_vote_once_do_not_hide_the_items(write):
    path = write("id,task,worker,label\n1,s,a,x\n2,s,b,x\n3,t,c,y\n4,t,d,y\n")
    assert read(path) == {"s": "x", "t": "y"}
    assert check_problem(None, None, pd.read_csv(path)).graph.ids.tolist() == ["s", "t"]


def test_edges_with_ids_of_their_own_are_no_nodes(write):
    path = write("kind,id,label,source,target\nnode,a,x,,\nnode,b,y,,\nedge,e1,,a,b\n")
    assert ng.read_data(path, path).graph.ids.tolist() == ["a", "b"]


def test_an_answer_of_minus_1_is_not_the_class_1(write):
    path = write("id,label\na,-1\nb,Class 1\n")
    assert read(path, classes=[0, 1]) == {"a": None, "b": "1"}


@pytest.mark.parametrize("cell", ["#VALUE!", "1.23457E+11"])
def test_a_spoilt_id_is_refused_among_words_too(write, cell):
    with pytest.raises(ValueError, match=r"fill in the id|rounded as numbers"):
        read(write(f"id,label\na,x\n{cell},y\n"))


def test_numbered_sides_are_one_kind_only_if_their_names_or_their_pairs_say_so(write):
    ring = "".join(f"{k},{(k + 1) % 12}\n" for k in range(12))
    with pytest.raises(ValueError, match="--bipartite"):
        ng.read_graph(write(f"pupil,topic\n{ring}"))
    for names in "citing,cited", "a_id,b_id", "user1,user2", "sender,receiver":
        assert ng.read_graph(write(f"{names}\n{ring}")).n_nodes == 12
    clique = "".join(f"{i},{j}\n" for i in range(12) for j in range(12) if i != j)
    assert ng.read_graph(write(f"user,friend\n{clique}")).n_nodes == 12
    with pytest.raises(ValueError, match="--bipartite"):
        ng.read_graph(write(f"user,item\n{clique}3,3\n"))
