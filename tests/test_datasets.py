"""The loader, against miniature files in the published layouts on a loopback server."""

import dataclasses
import io
import pickle
import struct
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import noisygraph as ng
from noisygraph.datasets.catalogue import CATALOGUE
from noisygraph.datasets.download import blob_id

N = 530
LABELS = np.arange(N) % 3
FEATURES = np.column_stack([np.arange(N), np.ones(N)]).astype(np.float32)
TEST_NODES = [529, 520, 524, 521, 528, 522, 527, 526, 525]  # Shuffled, and 523 is in no part.


class Python2Pickler(pickle._Pickler):
    dispatch = pickle._Pickler.dispatch | {
        bytes: lambda self, data: self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)
    }


def old_pickle(value):
    file = io.BytesIO()
    Python2Pickler(file, 2).dump(value)
    return file.getvalue().replace(b"numpy._core", b"numpy.core").replace(b"._csr\n", b".csr\n")


def planetoid_files():
    one_hot = np.eye(3)[LABELS]
    parts = {
        "allx": sp.csr_matrix(FEATURES[:520]),
        "ally": one_hot[:520],
        "graph": defaultdict(list, {i: [(i + 1) % N] * 2 for i in range(N)}),
        "tx": sp.csr_matrix(FEATURES[TEST_NODES]),
        "ty": one_hot[TEST_NODES],
        "y": one_hot[:12],
    }
    files = {f"ind.cora.{name}": old_pickle(value) for name, value in parts.items()}
    return files | {"ind.cora.test.index": "\n".join(map(str, TEST_NODES)).encode()}


def npz_file():
    arrays, file = {"labels": LABELS}, io.BytesIO()
    for name, matrix in (("adj", sp.csr_array(np.eye(N, k=1))), ("attr", sp.csr_array(FEATURES))):
        for part in ("data", "indices", "indptr", "shape"):
            arrays[f"{name}_{part}"] = getattr(matrix, part)
    np.savez(file, **arrays)
    return file.getvalue()


@pytest.fixture
def site(monkeypatch):
    """A server that every entry of the catalogue points at."""
    site = SimpleNamespace(requests=[], files=planetoid_files())
    site.files["amazon_electronics_photo.npz"] = npz_file()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(name := self.path[1:])
            self.send_response(200 if name in site.files else 404)
            self.end_headers()
            self.wfile.write(site.files.get(name, b""))

    def repin():
        for name, entry in list(CATALOGUE.items()):
            pins = {file: blob_id(site.files.get(file, b"")) for file in entry.files}
            address = f"http://127.0.0.1:{server.server_port}/"
            monkeypatch.setitem(
                CATALOGUE, name, dataclasses.replace(entry, address=address, files=pins)
            )

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site.repin = repin
        repin()
        yield site
        server.shutdown()


def test_blob_id_is_what_git_prints():
    assert blob_id(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"


def test_planetoid_rows_return_to_their_nodes(site, tmp_path):
    data = ng.datasets.load("Cora", tmp_path)
    present = np.arange(N) != 523
    np.testing.assert_array_equal(data.features.toarray(), FEATURES * present[:, None])
    np.testing.assert_array_equal(data.labels, np.where(present, LABELS, -1))
    assert data.graph.degree.tolist() == [2] * N
    assert data.train.tolist() == list(range(12))
    assert data.validation.tolist() == list(range(12, 512))
    assert data.test.tolist() == sorted(TEST_NODES)
    assert "Yang" in data.split
    assert "Sen" in data.credit


def test_the_drawn_split_covers_each_node_once(site, tmp_path):
    data = ng.datasets.load("Amazon Photo", tmp_path)
    assert np.bincount(data.labels[data.train]).tolist() == [20] * 3
    assert np.bincount(data.labels[data.validation]).tolist() == [30] * 3
    assert sorted([*data.train, *data.validation, *data.test]) == list(range(N))
    assert data.graph.n_edges == N - 1


def test_files_are_downloaded_once_into_the_default_folder(site, tmp_path, monkeypatch):
    monkeypatch.setenv("NOISYGRAPH_DATA", str(tmp_path / "new"))
    ng.datasets.load("photo")
    ng.datasets.load("photo", tmp_path / "new")
    assert site.requests == ["amazon_electronics_photo.npz"]


def test_an_error_page_is_refused_and_not_cached(site, tmp_path):
    site.files["amazon_electronics_photo.npz"] = b"<html>Too many requests</html>"
    with pytest.raises(ValueError, match=r"checksum.*<html>"):
        ng.datasets.load("photo", tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_damaged_copy_is_named(site, tmp_path):
    (tmp_path / "amazon_electronics_photo.npz").write_text("<html>")
    with pytest.raises(ValueError, match=r"photo\.npz fails its checksum"):
        ng.datasets.load("photo", tmp_path)


def test_a_failed_download_says_how_to_work_offline(site, tmp_path):
    with pytest.raises(ConnectionError, match=r"404.*offline.*ms_academic_cs\.npz"):
        ng.datasets.load("coauthor_cs", tmp_path)


def test_a_pickle_builds_only_arrays(site, tmp_path):
    site.files["ind.cora.graph"] = old_pickle(SimpleNamespace())
    site.repin()
    with pytest.raises(ValueError, match="SimpleNamespace, which is not allowed"):
        ng.datasets.load("cora", tmp_path)


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(ValueError, match="cora, citeseer, pubmed, photo, computers, cs, physics"):
        ng.datasets.load("karate")
