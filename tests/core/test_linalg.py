"""Each function of `linalg` against a dense formula."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from noisygraph import linalg
from noisygraph.backends.base import parts
from tests.cluster.toys import cases, cliques, planted

RNG = np.random.default_rng(0)
SQUARE = sp.csr_array(np.ones((3, 3)))


def uneven(n_rows, n_columns):
    """Row i has about i entries, so every remainder of an unrolled loop occurs."""
    keep = RNG.random((n_rows, n_columns)) < np.arange(n_rows)[:, None] / n_columns
    return RNG.standard_normal((n_rows, n_columns)) * keep


def dense(matrix, backend):
    return sp.csr_array(tuple(map(backend.to_host, parts(matrix)))[::-1], matrix.shape).toarray()


@pytest.mark.parametrize(("real", "index"), [(np.float32, np.int32), (np.float64, np.int64)])
def test_products_of_every_width(real, index):
    a = uneven(20, 20).astype(real)
    matrix, tol = sp.csr_array(a), 1000 * np.finfo(real).eps
    matrix.indptr, matrix.indices = matrix.indptr.astype(index), matrix.indices.astype(index)
    for width in [*range(140), 255, 256, 257, 300]:
        x, y = RNG.standard_normal((2, 20, width), real)
        assert_allclose(linalg.spmm(matrix, x), a @ x, atol=tol, strict=True)
        assert_allclose(linalg.propagate(matrix, x, 0.25, 1), x / 4 + 0.75 * a @ x, atol=tol)
        assert_allclose(linalg.sddmm(matrix, x, y), (x @ y.T)[a != 0], atol=tol, strict=True)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
def test_products_on_a_processor_with_the_narrowest_vectors(tmp_path):
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": tmp_path}
    script = f"""
import numpy as np, noisygraph.backends.jit as jit, {__name__} as tests
assert jit.vector_bytes() == 16
tests.test_products_of_every_width(np.float32, np.int32)
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)


def test_products_with_the_tiles_of_the_widest_vectors(tmp_path):
    script = f"""
import numpy as np, noisygraph.backends.sparse_product as product, {__name__} as tests
product.vector_bytes = lambda: 64
tests.test_products_of_every_width(np.float32, np.int32)
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": tmp_path}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize("width", [1, 7, 40, 150])
def test_a_large_product_with_a_hub_matches_scipy(width):
    n = 5_000_000 // 4 // width  # Rows are prefetched from a matrix this large.
    ends = np.append(RNG.integers(20_000, size=60_000), [7] * 40_000), RNG.integers(n, size=100_000)
    matrix = sp.csr_array((RNG.random(100_000, np.float32), ends), shape=(20_000, n))
    x, y = RNG.random((20_000, width), np.float32), RNG.random((n, width), np.float32)
    assert_allclose(linalg.spmm(matrix, y), matrix @ y, rtol=1e-4)
    i, j = matrix.nonzero()
    assert_allclose(linalg.sddmm(matrix, x, y), (x[i] * y[j]).sum(axis=1), rtol=1e-4)


@pytest.mark.parametrize("width", [1, 3, 20])
def test_what_is_not_finite_reaches_only_its_own_neighbours(width):
    matrix, x = sp.csr_array(uneven(12, 12)), RNG.random((12, width))
    x[0], x[5], matrix.data[4] = np.inf, np.nan, np.inf
    assert_allclose(linalg.spmm(matrix, x), matrix @ x)


@pytest.mark.parametrize(
    "form", [sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array, sp.dia_array, sp.dok_array]
)
def test_any_sparse_format_and_any_layout(form, backend):
    a, x = uneven(6, 8), RNG.random((16, 6))[::2, ::2]
    for given_x in x, np.asfortranarray(x), x.tolist(), x.astype(">f8"), x[:, 0]:
        product = backend.to_host(linalg.spmm(form(a), given_x, backend=backend))
        assert_allclose(product, a @ np.asarray(given_x))


def test_unsorted_and_repeated_entries_add_up_and_stay_as_they_are(backend):
    matrix = sp.csr_array(([1.0, 2, 3], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    assert backend.to_host(linalg.spmm(matrix, [1.0, 10], backend=backend)).tolist() == [42, 0]
    looped = linalg.normalise(matrix, "rows", loops=True, backend=backend)
    assert_allclose(dense(looped, backend), [[3 / 7, 4 / 7], [0, 1]])
    linalg.normalise(matrix).sum_duplicates()
    assert matrix.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("f4", "f4", "f4"),
        ("f4", "f8", "f8"),
        ("i8", "f4", "f4"),
        ("?", "i4", "f8"),
        ("f4", "f2", "f4"),
    ],
)
def test_the_wider_floating_point_type_wins(first, second, result):
    product = linalg.spmm(SQUARE.astype(first), np.ones(3, second))
    assert_array_equal(product, np.full(3, 3, result), strict=True)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 3)])
def test_a_matrix_without_entries(shape, backend):
    product = linalg.spmm(sp.csr_array(shape), np.ones((shape[1], 2)), backend=backend)
    assert_array_equal(backend.to_host(product), np.zeros((shape[0], 2)), strict=True)


@given(cases(wild=True), st.floats(0, 1), st.integers(0, 5))
def test_propagation_follows_its_recurrence(backend, case, teleport, steps):
    degree, x = (
        case.adjacency.sum(axis=1, keepdims=True),
        np.c_[case.sinks > 0, case.source > 0] * 1.0,
    )
    walk, z, start = (
        case.adjacency / np.where(degree > 0, degree, 1),
        x,
        backend.to_device(x.copy()),
    )
    for _ in range(steps):
        z = teleport * x + (1 - teleport) * walk @ z
    matrix = linalg.normalise(sp.csr_array(case.adjacency), "rows", backend=backend)
    result = linalg.propagate(matrix, start, teleport, steps, backend=backend)
    assert_allclose(backend.to_host(result), z, atol=1e-12)
    result += 1
    assert_array_equal(backend.to_host(start), x)


@given(cases(wild=True), st.booleans(), st.sampled_from([0, 1.5]))
def test_the_symmetric_normalisation(backend, case, loops, slack):
    a = case.adjacency + loops * np.eye(len(case.sinks))
    root = np.sqrt(a.sum(axis=1) + slack).clip(1e-100)
    found = linalg.normalise(
        sp.csr_array(case.adjacency), loops=loops, slack=slack, backend=backend
    )
    assert_allclose(dense(found, backend), a / root / root[:, None])


def assert_leading(matrix, k, values, vectors, tol):
    exact = np.linalg.eigvalsh(matrix.astype(float))
    top = abs(exact).max()
    assert_allclose(abs(values), np.sort(abs(exact))[::-1][:k], atol=10 * tol * top)
    assert_allclose(matrix @ vectors, vectors * values, atol=2 * tol * top)
    assert_allclose(vectors.T @ vectors, np.eye(k), atol=1e-4)


@given(cases(wild=True), st.integers(1, 24), st.sampled_from([np.float32, np.float64]))
def test_leading_directions_are_eigenvectors(backend, case, k, real):
    a, k = case.adjacency.astype(real), min(k, len(case.sinks))
    found = linalg.leading_directions(sp.csr_array(a), k, backend=backend)
    assert_leading(a, k, *map(backend.to_host, found), 1e-4)


@pytest.mark.parametrize(
    "adjacency",
    [
        planted(600).graph.adjacency,
        sp.block_diag([cliques(3)] * 40),
        sp.eye_array(500, k=1) + sp.eye_array(500, k=-1),
        sp.block_array([[None, np.ones((2, 400))], [np.ones((400, 2)), None]]),
    ],
    ids=["blocks", "more components than directions", "a path", "rank two"],
)
@pytest.mark.parametrize("normalised", [False, True])
def test_leading_directions_of_hard_spectra(adjacency, normalised):
    matrix = (linalg.normalise(adjacency, loops=True) if normalised else adjacency).astype("f4")
    assert_leading(matrix.toarray(), 8, *linalg.leading_directions(matrix, 8), 1e-4)


def test_an_eigenvalue_far_above_the_rest_does_not_overflow():
    values = np.append([40, 30], RNG.uniform(0.99, 1, 100_000)).astype(np.float32)
    assert_allclose(linalg.leading_directions(sp.diags_array(values), 2)[0], [40, 30], 1e-4)


def test_a_tolerance_beyond_the_precision_warns():
    with pytest.warns(RuntimeWarning, match="stopped short"):
        linalg.leading_directions(sp.csr_array(cliques(6), dtype="f4"), 2, tol=1e-12)


def test_a_rough_subspace_and_principal_axes_match_the_singular_vectors(backend):
    x = RNG.standard_normal((200, 6)) * [30, 20, 1, 1, 1, 1]
    _, singular, exact = np.linalg.svd(x)
    variances, axes = map(backend.to_host, linalg.principal_axes(x, backend=backend))
    assert_allclose(variances, singular**2 / 200)
    assert_allclose(abs(exact @ axes), np.eye(6), atol=1e-8)
    gram = backend.to_device(x.T @ x)
    basis = linalg.leading_subspace(lambda v: gram @ v, RNG.random((6, 2)), backend=backend)
    assert_allclose(backend.to_host(basis @ basis.T), exact[:2].T @ exact[:2], atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.spmm(np.eye(3), np.ones(3)), "must be sparse"),
        (lambda: linalg.spmm(SQUARE, SQUARE), "dense array is needed"),
        (lambda: linalg.spmm(SQUARE[0], np.ones(3)), "must have two dimensions"),
        (lambda: linalg.spmm(SQUARE, np.ones(4)), "with 3 rows"),
        (lambda: linalg.spmm(SQUARE, np.ones((3, 1, 1))), "with 3 rows"),
        (lambda: linalg.spmm(SQUARE, np.ones(3) * 1j), "real numbers"),
        (lambda: linalg.spmm(SQUARE, ["a", "b", "c"]), "real numbers"),
        (lambda: linalg.spmm(SQUARE, np.ma.masked_equal([1, 2, 3], 2)), "masked array"),
        (lambda: linalg.sddmm(SQUARE, np.ones((3, 2)), np.ones((3, 1))), "equally wide"),
        (lambda: linalg.sddmm(SQUARE[:2], np.ones((2, 2))), "y with 3"),
        (lambda: linalg.propagate(SQUARE[:2], np.ones(3)), "must be square"),
        (lambda: linalg.propagate(SQUARE, np.ones(3), 1.5), "teleport must be from 0 to 1"),
        (lambda: linalg.normalise(SQUARE, "columns"), "kind must be"),
        (lambda: linalg.scale(SQUARE, np.ones(3), np.ones(2)), "one for each column"),
        (lambda: linalg.unit_rows(np.ones(3)), "x must be a matrix"),
        (lambda: linalg.leading_directions(SQUARE, 4), "only 3 rows"),
        (lambda: linalg.leading_directions(sp.triu(SQUARE), 1), "not symmetric"),
        (lambda: linalg.leading_directions(SQUARE * np.nan, 1), "NaN or infinite"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
