"""Each backend's operations against the plain NumPy specification."""

import inspect
import sys
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

from noisygraph.backends import Backend, cuda, get_backend
from noisygraph.backends.cuda_kernels import SOURCES
from tests import standin

RNG = np.random.default_rng(0)
X, Y, Z = RNG.standard_normal((3, 9, 6))
MASK, ROW, COLUMN = (RNG.random((9, 6)) < 0.7) * 2.0, RNG.standard_normal(6), RNG.random(9) + 0.5
TABLE = RNG.integers(9, size=(7, 3))
SPARSE, PAIRS = sp.csr_array(X @ Y.T * (X @ Y.T > 0.1) * (1 - np.eye(9))), np.triu_indices(9, 1)
NEXT = (np.arange(9)[:, None] + [1, 0, 0]) % 9
NEXT_DOTS = np.where([True, False, False], (X[:, None] * X[NEXT]).sum(axis=2), -np.inf)
OPERATIONS = {
    "add_product": (X, Y[:6], Z),
    "add_scaled": (0.3, X, Y),
    "row_sums": (X,),
    "column_sums": (X,),
    "unit_rows": (X * (COLUMN > 0.7)[:, None],),
    "pair_dots": (X, TABLE[:, 0], TABLE[:, 1], Y),
    "entry_dots": (SPARSE, X),
    "sparse_pair_dots": (SPARSE, *PAIRS),
    "path_counts": (SPARSE, *PAIRS),
    "keep_nearest": (X, RNG.permutation(9), np.array([0, 2, 9]), NEXT, NEXT_DOTS),
    "table_dots": (X, TABLE),
    "table_dots_backward": (Y[:7, :3], X, TABLE, Z),
    "layer_norm": (X,),
    "layer_norm_backward": (X, Y, COLUMN, Z),
    "softmax": (100 * X,),
    "softmax_backward": (X, Y),
    "exp_columns": (100 * RNG.standard_normal((600, 3)),),
    "exp_columns_backward": (X, Y, ROW),
    "activate": (X, ROW, MASK),
    "activate_backward": (X, Y, 2.0, ROW),
    "add_branch": (X, ROW, MASK, Y),
    "add_branch_backward": (X, MASK, ROW),
    "adam": (X[0], X[1], X[2], X[3] ** 2, 0.1, 0.01, 1e-8),
}


def run(backend, name):
    """Return the results and the final state of the arguments, on the host."""
    arguments = [
        backend.to_device(a.astype(np.float32 if a.dtype.kind == "f" else np.int32))
        if isinstance(a, np.ndarray)
        else backend.csr(a.astype(np.float32))
        if sp.issparse(a)
        else a
        for a in OPERATIONS[name]
    ]
    result = getattr(backend, name)(*arguments)
    everything = [*(result if isinstance(result, tuple) else [result]), *arguments]
    return [backend.to_host(a) for a in everything if hasattr(a, "flags")]


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_matches_the_specification(backend, name):
    for got, expected in zip(run(backend, name), run(Backend(), name), strict=True):
        assert got.dtype == expected.dtype
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("longest_row", [0, 9])
def test_a_sparse_product_matches_the_dense_one_in_c_order(backend, longest_row, monkeypatch):
    monkeypatch.setattr(cuda, "_LONGEST_ROW", longest_row)
    matrix = sp.random_array((5, 9), density=0.7, format="csr", dtype=np.float32, rng=0)
    product = backend.spmm(backend.csr(matrix), backend.to_device(X.astype(np.float32)))
    assert product.flags.c_contiguous
    np.testing.assert_allclose(backend.to_host(product), matrix.toarray() @ X, atol=1e-5)


def test_a_large_sparse_product_in_parts_matches_scipy():
    matrix = sp.random_array((9000, 9000), density=5e-3, format="csr", dtype=np.float32, rng=0)
    dense = np.random.default_rng(0).random((9000, 200), np.float32)
    np.testing.assert_allclose(get_backend("numpy").spmm(matrix, dense), matrix @ dense, rtol=1e-5)


@pytest.mark.parametrize(
    ("modules", "message"),
    [({"cupy": None}, "extra cuda12 or cuda13"), (standin.modules(available=False), "finds none")],
)
def test_asking_for_cupy_without_it_says_what_is_missing(modules, message):
    with mock.patch.dict(sys.modules, modules), pytest.raises(ValueError, match=message):
        get_backend("cupy")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda xp, d: d + X,
        lambda xp, d: X @ d.T,
        lambda xp, d: np.asarray(d),
        lambda xp, d: d[np.arange(2)],
        lambda xp, d: xp.errstate,
        lambda xp, d: xp.exp(d, where=d > 0),
    ],
)
def test_the_stand_in_refuses_what_a_device_would(mistake):
    device = standin.standin_backend()
    with pytest.raises((TypeError, AttributeError)):
        mistake(device.xp, device.to_device(X))


def test_the_stand_in_offers_only_what_cupy_has():
    cupy = pytest.importorskip("cupy")
    for owner, offered in (cupy, standin.FUNCTIONS), (cupy.ndarray, standin.METHODS):
        for name, keywords in offered.items():
            function = getattr(owner, name)
            if isinstance(function, cupy.ufunc):
                signature = "out dtype"
            elif inspect.isfunction(function):
                signature = str(inspect.signature(function))
            else:
                signature = function.__doc__.strip().splitlines()[0]
            assert all(keyword in signature for keyword in keywords.split()), name


@pytest.mark.parametrize("name", SOURCES)
def test_cupy_accepts_a_kernel_and_nvrtc_compiles_it(name):
    cupy = pytest.importorskip("cupy")
    nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc")
    cupy.ElementwiseKernel(*SOURCES[name], name)
    try:
        nvrtc.getVersion()
    except RuntimeError:
        pytest.skip("NVRTC is not installed")
    for real, index in ("float32", "int32"), ("float64", "int64"):
        types = {"T": real, "I": index, "J": "int64"}
        source = standin.Kernel(*SOURCES[name], name).source(types, "__global__")
        program = nvrtc.createProgram(source, "kernel.cu", [], [])
        nvrtc.compileProgram(program, ["-arch=sm_90"])
        assert nvrtc.getCUBIN(program)


def test_a_job_must_fit_in_what_the_card_has_free():
    with pytest.raises(MemoryError, match=r"CUDA device has 0\.01 GB free"):
        standin.standin_backend(free_bytes=10**7).require_memory(10**8, "this fit")
