import csv
import gzip
import io
import re
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import noisygraph as ng
from noisygraph.backends import memory
from noisygraph.files.table_file import read_table

EDGES = {("ann", "bob"): 1.5, ("bob", "cy"): 2.0, ("ann", "cy"): 30.0}
ROWS = "ann,bob,1.5\nbob,cy,2\ncy,ann,30\n"
CLEAN = "source,target,weight\n" + ROWS


def edges_of(graph):
    i, j, weights = graph.edges()
    ends = zip(graph.ids[i], graph.ids[j], strict=True)
    return dict(zip(ends, weights.tolist(), strict=True))


FORMS = {
    "clean": CLEAN,
    "no header": ROWS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": ROWS.replace(",", " "),
    "aligned": "  ann   bob\t1.5 \n  bob   cy   2\n\n  cy    ann  30\n",
    "R's quotes": '"from" "to" "weight"\n"ann" "bob" 1.5\n"bob"  "cy" 2\n"cy" "ann" 30\n',
    "decimal comma": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "byte order mark": "\ufeff" + CLEAN,
    "padded": CLEAN.replace(",", " , "),
    "capitals and order": "Weight,TO,Source ID\n1.5,bob,ann\n2,cy,bob\n30,ann,cy\n",
    "title": "Our links,,\n,,\nExported:,today,\n" + CLEAN,
    "title and no header": "Our links\n\n" + ROWS,
    "empty rows": CLEAN.replace("2\n", "2\n\n,,\n  \n") + ",,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "comments": '# A "graph, sort of\n# src dst weight\nann bob 1.5\n% more\nbob cy 2\ncy ann 30\n',
    "joined files": CLEAN.replace("cy,ann", "source,target,weight\ncy,ann"),
    "pandas index": ",source,target,weight\n0,ann,bob,1.5\n1,bob,cy,2\n2,cy,ann,30\n",
    "other names": "payer,payee,weight\n" + ROWS,
    "totals": CLEAN + "Total,,33.5\n",
    "Markdown": "|from|to|weight|\n|---|---|---|\n"
    + re.sub("(.+)", r"|\1|", ROWS.replace(",", "|")),
    "code fence": f"```csv\n{CLEAN}```\n",
    "R's row names": "from to weight\n1 ann bob 1.5\n2 bob cy 2\n3 cy ann 30\n",
    "spaces and quotes": 'source, target, weight\n"ann" , "bob" , 1.5\nbob, "cy", 2\ncy, ann, 30\n',
    "Gephi": "Source,Target,Type,Weight\n" + re.sub(r",(?=\d)", ",Undirected,", ROWS),
    "long remark": 'source,target,weight,why\nann,bob,1.5,"a,\nb"\nbob,cy,2\ncy,ann,30,\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_one(write, form):
    graph = ng.read_graph(write(FORMS[form]))
    assert (edges_of(graph), graph.n_nodes) == (EDGES, 3)
    assert graph.types is None


def test_gzip_parquet_and_encodings(write, tmp_path):
    assert edges_of(ng.read_graph(write(gzip.compress(CLEAN.encode()), "e.CSV.GZ"))) == EDGES
    assert edges_of(ng.read_graph(write(CLEAN.encode("utf-16")), encoding="utf-16")) == EDGES
    pd.read_csv(write(CLEAN)).to_parquet(tmp_path / "edges [1].parquet")
    assert edges_of(ng.read_graph(tmp_path / "edges [1].parquet")) == EDGES


def test_whole_floats_in_parquet_are_whole_ids(tmp_path):
    pd.DataFrame({"source": [1.0, 123456789012.0], "target": [2, 1]}).to_parquet(
        tmp_path / "e.parquet"
    )
    assert ng.read_graph(tmp_path / "e.parquet").ids.tolist() == ["1", "2", "123456789012"]


def test_awkward_ids_stay_distinct(write):
    ids = ["sku#1", "red shoe", "007", "7", "NA", "Zoë", "#tag", "=1+1", "'=1+1", '5" disk']
    ids += [str(2**53), str(2**53 + 1), str(10**30), "# 1 fan"]
    graph = ng.read_graph(write("from,to\n" + "".join(f"{node},hub\n" for node in ids)))
    assert sorted(graph.ids) == sorted([*ids, "hub"])
    assert graph.n_edges == len(ids)


@pytest.mark.parametrize(
    ("text", "n_edges"),
    [
        ("ann,bob\nbob,cy\n", 2),
        ("node1,node2\nnode3,node4\n", 2),
        ("node1,node2\nann,bob\n", 1),
        ("#a,#b\n#b,#c\n", 2),
        ("target,acme\nacme,bolt\n", 2),
        ("user,friend\n1,2\n3,4\n5,6\n", 3),
        ("account,device\na1,d1\na2,d1\na3,d2\n", 3),
        ("ann,bob\n" + "cy,dee\n" * 300 + "cy,ann\n", 3),
    ],
    ids=lambda value: str(value)[:12],
)
def test_the_first_row_is_judged_by_the_others(write, text, n_edges):
    assert ng.read_graph(write(text)).n_edges == n_edges


def test_a_first_row_that_could_be_either_is_not_guessed(write):
    path = write("ann,bob\ncy,dee\n")
    with pytest.raises(ValueError, match=r"'ann', 'bob', is a header or data.*--no-header edges"):
        ng.read_graph(path)
    assert ng.read_graph(path, header=False).n_edges == 2
    assert ng.read_graph(path, header=True).n_edges == 1
    assert ng.read_graph(path, source="ann").n_edges == 1


def test_an_edge_that_looks_like_a_header_is_not_lost(write):
    rows = "".join(f"a{k},b{k}\n" for k in range(300))
    with pytest.raises(ValueError, match="'root', 'admin', is a header or data"):
        ng.read_graph(write(f"root,admin\n{rows}a1,root\n"))


def test_columns_are_chosen_by_name_or_number(write):
    path = write("when,Payer,Payee,Sum\nMon,ann,bob,1.5\nMon,bob,cy,2\nTue,cy,ann,30\n")
    assert edges_of(ng.read_graph(path, source="payer", target=3, weight="last")) == EDGES
    unweighted = ng.read_graph(write(CLEAN), weight="none")
    assert edges_of(unweighted) == dict.fromkeys(EDGES, 1.0)


def test_what_was_merged_or_left_out_is_said(write, said):
    ng.read_graph(write("from,to,weight,day\na,b,1,x\nb,a,2,x\nc,c,1,x\na,c,0,x\n"))
    assert "3 nodes, 1 edges; 1 duplicates merged, 1 self-loops dropped" in said.text
    assert "unused 'day'" in said.text
    assert "weight 0, which are not edges: 1" in said.text


def test_accents_have_one_form_and_case_is_kept_but_said(write, said):
    graph = ng.read_graph(write("from,to\nZo\u00eb,ann\nZoe\u0308,Ann\n"))
    assert graph.ids.tolist() == ["Ann", "Zo\u00eb", "ann"]
    assert "separate nodes: 2 ('Ann', 'ann')" in said.text


def test_a_file_of_many_blocks_equals_its_arrays(write):
    ends = np.random.default_rng(0).integers(40_000, size=(2, 220_000))
    weights = np.arange(ends.shape[1]) + 1.0
    rows = "".join(f"{i},{j},{w}\r\n" for i, j, w in zip(*ends.tolist(), weights, strict=True))
    graph, expected = ng.read_graph(write(rows)), ng.Graph.from_edges(*ends, weights)
    assert graph.ids.tolist() == list(map(str, expected.ids))
    assert (graph.adjacency != expected.adjacency).nnz == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("source,target\n", "header but no rows"),
        ("a\nb\na\n", "needs a column each"),
        (CLEAN + "\nann,dee,-1\n", "line 6: 'weight' is '-1'"),
        (CLEAN + "ann,dee,nan\n", "line 5: 'weight' is 'nan'"),
        (CLEAN + "ann,dee,inf\n", "line 5: 'weight' is 'inf'"),
        (CLEAN + "ann,dee\n", "line 5: 'weight' is empty"),
        ('from,to,weight\na,b,2\nb,c,"1,234"\n', "line 3: 'weight' is '1,234'.*thousands"),
        ("from;to;weight\na;b;1,5\nb;c;1.25\n", "'weight' is '1[.,]2?5'"),
        (CLEAN + "dee,,33.5\n", "line 5: 'target' is empty"),
        ("from,to\n1,2\n3,4\n5,NULL\n", "line 4: 'to' is 'NULL'; fill in"),
        ("from,to\na,#N/A\n", "line 2: 'to' is '#N/A'; fill in"),
        ("from;to\n1;2\n3;4\n5;1.000\n", "line 4.*without a mark between thousands"),
        ("from,to\n1.23457E+11,5\n", "rounded as numbers"),
        ("0 1 1\n1 0 0\n1 0 0\n", "adjacency matrix"),
        ("0,1,0,0,0,0\n0,0,1,1,0,0\n1,0,0,0,1,1\n", "adjacency matrix"),
        (",a,b,c\na,0,1,0\nb,1,0,1\nc,0,1,0\n", "adjacency matrix"),
        ("1 0 2\n2 0 3\n3 1 4\n4 1 1\n", "second may hold a relation"),
        ("u1 buys 51\nu1 buys 52\nu2 buys 53\nu3 buys 51\n", "second may hold a relation"),
        ("ann likes bob\nbob hates cy\ncy likes ann\nann likes dee\n", "may hold a relation"),
        ("".join(f"{k},{k + 20},{k + 21}\n" for k in range(6)), "first holds row numbers"),
        ("13 12\n" + "".join(f"{k} {k + 20}\n" for k in range(12)), "'13', '12', is a header or"),
        ("pupil,topic\n" + "".join(f"{9 * k},{k}\n" for k in range(12)), "'pupil', 'topic'; give"),
        ("1 2 1082040961\n2 3 1082155839\n", "looks like a time"),
        ("% bip unweighted\n1 2\n2 1\n", "bipartite.*first lines say so"),
        ("userId,movieId\n1,7\n7,31\n2,31\n", "bipartite.*'userId', 'movieId'"),
        ("1 1\n1 2\n2 3\n", "bipartite.*both count up from 1"),
        ("from\tto\na\tb\n".encode("utf-16-le"), "not utf-8 text"),
        (CLEAN + "Smith, Ann,bob,1\n", "line 5 has more than 3 cells"),
        (CLEAN + '"dee,ann,1\nbob,dee,1\n', "line 5 has a quote that does not close"),
        (CLEAN + '"dee,ann,1\nbob",dee,1\n', "line 5.*cannot span lines"),
        ("when,who,whom\n1,2,3\n1,3,4\n2,4,5\n", "cannot tell which column.*--target-column"),
        ("source,from,to\n1,2,3\n", "any of 'source', 'from' could be the source"),
        ("from,to\nZoë,a\n".encode("cp1252"), "not utf-8 text.*--encoding"),
        ("a" * 4_500_000, "a row of over 4,000,000"),
        ("1," * 10_001 + "\n" + "1," * 10_001, "limit is 10,000"),
    ],
    ids=lambda value: value[-12:] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_its_cause(write, content, message):
    with pytest.raises(ValueError, match=message):
        ng.read_graph(write(content))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.gz", gzip.compress(CLEAN.encode())[:-9], "not a whole gzip file"),
        ("e.parquet", CLEAN, r"cannot read .*e\.parquet"),
        ("e.xlsx", "PK", r"cannot read .*e\.xlsx as a workbook"),
        ("e.graphml", CLEAN, "as GraphML"),
        ("e.json", '[{"from": 1', "as JSON: .*line 1"),
        ("e.net", "*Vertices 2\n1 a\n2 b\n*Edges\n1 2\n", "is Pajek"),
        ("e.txt", "graph [\n node [\n id 1\n", "is GML"),
        ("e.csv", "<!DOCTYPE html>\n<p>Not found, sorry</p>", "is a web page"),
        (
            "e.txt",
            "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n",
            "Matrix Market",
        ),
        ("e.tar.gz", gzip.compress(b"1 2\n"), "is a .tar file"),
        ("e.mtx", CLEAN, r"cannot read .*e\.mtx"),
        ("e.npz", "", r"cannot read .*e\.npz"),
    ],
)
def test_a_file_of_the_wrong_kind_is_refused(write, name, content, message):
    with pytest.raises(ValueError, match=message):
        ng.read_graph(write(content, name))


def test_matrices_keep_the_numbering_of_their_format(write, tmp_path):
    market = write("%%MatrixMarket matrix coordinate real symmetric\n3 3 1\n2 1 4.5\n", "g.mtx")
    graph = ng.read_graph(market)
    assert (edges_of(graph), graph.n_nodes) == ({("1", "2"): 4.5}, 3)
    sp.save_npz(tmp_path / "g.npz", graph.adjacency)
    assert edges_of(ng.read_graph(tmp_path / "g.npz")) == {("0", "1"): 4.5}


def test_what_cannot_fit_is_refused_unread(write, monkeypatch):
    huge = f"%%MatrixMarket matrix coordinate pattern general\n{10**13} {10**13} 1\n1 2\n"
    with pytest.raises(MemoryError, match="GB of memory"):
        ng.read_graph(write(huge, "g.mtx"))
    monkeypatch.setattr(memory, "memory_ceiling", lambda: 1e5)
    for path in (write(b"\xff" * 10**5), write(gzip.compress(b"1,2\n" * 10**5), "e.gz")):
        with pytest.raises(MemoryError, match=path.name):
            ng.read_graph(path)


def test_a_missing_extra_is_named(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "webencodings", None)
    with pytest.raises(ImportError, match=r"\[cli\]"):
        ng.read_graph(write(CLEAN))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_byte_order_mark_overrules_the_encoding(write, encoding):
    text = "\ufeff" * (encoding == "utf-16-be") + "From\tTo\r\nZoë\tÅsa\r\n"
    assert ng.read_graph(write(text.encode(encoding)), encoding="cp1252").ids.tolist() == [
        "Zoë",
        "Åsa",
    ]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.text('a1é ",\n', max_size=3), min_size=2, max_size=2), min_size=1))
def test_any_cells_that_csv_writes_come_back_with_their_lines(tmp_path_factory, rows):
    text = io.StringIO()
    csv.writer(text).writerows([["id", "x", "y"], *(["k", *row] for row in rows)])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.getvalue().encode())
    table = read_table(path, "features", {"id": None})
    assert [x.to_pylist() for x in table.columns[1:]] == list(map(list, zip(*rows, strict=True)))
    last = 1 + len(rows) + sum("".join(row).count("\n") for row in rows[:-1])
    assert table.place(-1).endswith(f"line {last}")


@pytest.mark.parametrize("cell", ["{}.0", "{:.18e}"])
def test_ids_that_were_written_as_floats_are_whole_again(write, cell):
    rows = "".join(f"{k},{cell.format((k + 1) % 12)}\n" for k in range(12))
    assert ng.read_graph(write("from,to\n" + rows)).ids.tolist() == list(map(str, range(12)))
    assert ng.read_graph(write("from,to\n1.0,1.5\n")).ids.tolist() == ["1.0", "1.5"]


def test_types_direction_and_sums(write):
    path = write("from,relation,to,weight\na,pays,b,1\na,pays,b,2\nb,pays,a,4\na,,b,8\n")
    table = ng.read_graph(path, directed=True, repeats="sum").edge_table()
    assert sorted(zip(*table.values(), strict=True)) == [
        ("a", "b", 3, "pays"),
        ("a", "b", 8, ""),
        ("b", "a", 4, "pays"),
    ]
    assert ng.read_graph(path, type="none").types is None
    triples = ng.read_graph(write("1 0 2\n2 0 3\n3 1 4\n4 1 1\n", "triples.txt"), type=2)
    assert (triples.n_edges, triples.types.tolist()) == (4, ["0", "1"])
    joined = ng.read_data(
        ng.read_graph(path, directed=True), write("id,label\na,x\nz,y\n", "l.csv")
    )
    assert (joined.graph.directed, joined.graph.types.tolist()) == (True, ["", "pays"])


def test_two_sides_are_kept_apart_when_asked(write):
    path = write("user,item\n1,1\n1,2\n2,3\n3,3\n")
    graph = ng.read_graph(path, bipartite=True)
    assert (graph.ids.tolist(), graph.n_edges) == (["1", "2", "3", "item:1", "item:2", "item:3"], 4)
    assert ng.read_graph(path, bipartite=False).n_nodes == 3


@pytest.mark.parametrize(
    ("form", "repeats", "weight"),
    [
        ("general", "max", 3),
        ("general", "sum", 5),
        ("symmetric", "max", 3),
        ("symmetric", "sum", 5),
    ],
)
def test_matrix_market_follows_the_rule_for_repeats(write, form, repeats, weight):
    path = write(f"%%MatrixMarket matrix coordinate real {form}\n2 2 2\n2 1 2\n2 1 3\n", "g.mtx")
    assert edges_of(ng.read_graph(path, repeats=repeats)) == {("1", "2"): weight}


def test_graphml_gives_edges_and_the_attributes_of_nodes(tmp_path):
    graph = nx.MultiDiGraph(
        [("007", "7", {"weight": 2.5, "type": "pays"}), ("7", "b", {"type": "calls"})]
    )
    graph.add_nodes_from([("007", {"class": "x", "age": 3}), ("alone", {"class": "y", "age": 5})])
    nx.write_graphml(graph, path := tmp_path / "g.graphml")
    assert ng.read_graph(path).n_nodes == 4
    data = ng.read_data(path, path, path)
    assert edges_of(data.graph) == {("007", "7"): 2.5, ("7", "b"): 1}
    assert data.graph.types.tolist() == ["calls", "pays"]
    assert data.labels.tolist() == ["x", None, None, "y"]
    assert data.features.to_pydict() == {"age": [3, None, None, 5]}


def test_a_workbook_gives_each_reader_its_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "shop.xlsx") as book:
        pd.DataFrame({"Notes": ["Made in March"]}).to_excel(book, sheet_name="About", index=False)
        links = pd.DataFrame({"From": ["007", 7], "To": [7, "b"], "Weight": [1.125, 2]})
        links.to_excel(book, sheet_name="Links", index=False, startrow=2, startcol=1)
        items = pd.DataFrame({"id": ["007", 7, None], "label": [1, 2, 2]})
        items[:2].to_excel(book, sheet_name="Items", index=False)
        items.to_excel(book, sheet_name="Draft", index=False)
        pd.DataFrame({"sku": [7], "price": [3]}).to_excel(book, sheet_name="Features", index=False)
    assert ng.read_features(path, id="sku").names == ["price"]
    assert edges_of(ng.read_graph(path)) == {("007", "7"): 1.125, ("7", "b"): 2}
    with pytest.raises(ValueError, match=r"'Items', 'Draft', 'Features'; choose .* --labels-sheet"):
        ng.read_labels(path)
    assert ng.read_labels(path, sheet="Items").values.tolist() == ["1", "2"]
    with pytest.raises(ValueError, match="row 4: 'id' is empty"):
        ng.read_labels(path, sheet="Draft")


@pytest.mark.parametrize("row", ["{} {} {}", "u{} p{} {}", "{} {} {}.5"])
@pytest.mark.parametrize("heaviest", [2, 60, 1000])
def test_plain_weighted_lists_raise_no_doubt(write, row, heaviest):
    rng = np.random.default_rng(0)
    edges = np.c_[rng.integers(60, size=(150, 2)), rng.integers(1, heaviest, 150)]
    graph = ng.read_graph(write("\n".join(row.format(*edge) for edge in edges)))
    assert int(graph.adjacency.max()) == edges[edges[:, 0] != edges[:, 1], 2].max()
