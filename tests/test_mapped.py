"""A large graph's file is mapped. A query checks the pages that it reads, and no others."""

import zlib

import numpy as np
import pytest

import noisygraph as ng
from noisygraph.storage import archive, mapped

DATA = ng.generators.block_model(400, 4, degree=12, homophily=0.9, n_features=0, random_state=0)


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(archive, "LARGEST_READ", 0)


def answers(graph):
    found = [ng.local_cluster(graph, [3], DATA.labels, mass) for mass in (None, 2000)]
    tables = [(x.member_table(), [scale.nodes for scale in x.scales]) for x in found]
    return tables, ng.flow_diffusion(graph, {3: 4000}).potentials


def test_a_mapped_graph_gives_the_same_answers(tmp_path):
    DATA.graph.save(tmp_path / "g")
    assert repr(answers(ng.load(tmp_path / "g"))) == repr(answers(DATA.graph))


@pytest.mark.parametrize("use", [answers, lambda graph: graph.adjacency.sum() + graph.degree])
@pytest.mark.parametrize("name", ["indptr", "indices", "data", "degree"])
def test_a_flipped_bit_in_any_array_is_an_error(name, use, tmp_path):
    DATA.graph.save(tmp_path / "g")
    content, array = (tmp_path / "g").read_bytes(), getattr(DATA.graph.stored, name)
    start = content.index(array.tobytes())
    for entry in 3, len(array) // 2, len(array) - 1:
        damaged = bytearray(content)
        damaged[start + array.itemsize * (entry + 1) - 1] ^= 0x40
        (tmp_path / f"{entry}").write_bytes(damaged)
        graph = ng.load(tmp_path / f"{entry}")
        with pytest.raises(ValueError, match="damaged"):
            use(graph)


def test_a_query_checks_only_a_small_part_of_a_large_file(tmp_path, monkeypatch):
    nodes, checked = np.arange(1_000_000), []
    ng.Graph.from_edges(nodes[1:], nodes[:-1], nodes=nodes).save(tmp_path / "g")
    crc32 = zlib.crc32
    monkeypatch.setattr(mapped.zlib, "crc32", lambda x: checked.append(x) or crc32(x))
    cluster = ng.local_cluster(ng.load(tmp_path / "g"), [500_000], mass=100)
    assert len(cluster.member_table()["path"]) > 20
    assert sum(memoryview(x).nbytes for x in checked) < (tmp_path / "g").stat().st_size / 8
