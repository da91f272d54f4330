import gzip
import signal
import sys
import threading

import duckdb
import numpy as np
import pytest
import scipy.sparse as sp

import noisygraph as ng
from noisygraph.backends import memory
from noisygraph.files import table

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
    "long remark": 'source,target,weight,why\nann,bob,1.5,"a,\nb"\nbob,cy,2\ncy,ann,30,\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_one(write, form):
    graph = ng.read_graph(write(FORMS[form]))
    assert (edges_of(graph), graph.n_nodes) == (EDGES, 3)


def test_gzip_parquet_and_encodings(write, tmp_path):
    assert edges_of(ng.read_graph(write(gzip.compress(CLEAN.encode()), "e.CSV.GZ"))) == EDGES
    assert edges_of(ng.read_graph(write(CLEAN.encode("utf-16")), encoding="utf-16")) == EDGES
    duckdb.read_csv(write(CLEAN)).write_parquet(str(tmp_path / "edges [1].parquet"))
    assert edges_of(ng.read_graph(tmp_path / "edges [1].parquet")) == EDGES


def test_whole_floats_in_parquet_are_whole_ids(tmp_path):
    rows = duckdb.sql("FROM (VALUES (1::DOUBLE, 2), (2, 10)) edges(source, target)")
    rows.write_parquet(str(tmp_path / "e.parquet"))
    assert ng.read_graph(tmp_path / "e.parquet").ids.tolist() == ["1", "2", "10"]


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


def test_ids_whose_hashes_collide_stay_distinct(write, monkeypatch):
    monkeypatch.setattr(table, "_HASHES", ("length", *table._HASHES[1:]))
    assert edges_of(ng.read_graph(write(CLEAN))) == EDGES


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
        (CLEAN + 'ann,dee,"1,234"\n', "line 5: 'weight' is '1,234'"),
        ("from;to;weight\na;b;1,5\nb;c;1.234\n", "line 3: 'weight' is '1.234'"),
        (CLEAN + "Total,,33.5\n", "line 5: 'target' is empty"),
        (CLEAN + "Smith, Ann,bob,1\n", "line 5 has more than 3 cells"),
        (CLEAN + '"dee,ann,1\nbob,dee,1\n', "line 5 has a quote that does not close"),
        (CLEAN + '"dee,ann,1\nbob",dee,1\n', "line 5.*cannot span lines"),
        ("when,who,whom\n1,2,3\n1,3,4\n2,4,5\n", "cannot tell which column.*--target-column"),
        ("source,from,to\n1,2,3\n", "any of 'source', 'from' could be the source"),
        ("from,to\nZoë,a\n".encode("cp1252"), "not utf-8 text.*--encoding"),
        ("a," * 1_500_000, "has a line of over"),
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
        ("e.xlsx", "PK", "save its sheet as CSV"),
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
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e5)
    for path in (write(b"\xff" * 10**5), write(gzip.compress(b"1,2\n" * 10**5), "e.gz")):
        with pytest.raises(MemoryError, match=path.name):
            ng.read_graph(path)


def test_ctrl_c_in_a_query_is_a_keyboard_interrupt(write):
    def read_forever():
        with table.open_table(write(CLEAN), "edges", {"source": None, "target": None}) as opened:
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            opened._value("SELECT sum(hash(k)) FROM range(10000000000) numbers(k)")

    with pytest.raises(KeyboardInterrupt):
        read_forever()


def test_a_missing_extra_is_named(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ImportError, match=r"\[cli\]"):
        ng.read_graph(write(CLEAN))
