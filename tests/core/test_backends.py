"""The contract of a backend, how arrays reach a device, and the stand-in for one."""

import inspect
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import noisygraph as ng
from noisygraph.backends import HOST, Backend, check_backend, contract, cuda, get_backend
from noisygraph.backends.cuda_kernels import SOURCES
from tests import standin

RNG = np.random.default_rng(0)
X = RNG.standard_normal((9, 6))
DENSE = RNG.random((9, 9)) * (RNG.random((9, 9)) < 0.4) * (1 - np.eye(9))


def test_a_backend_keeps_the_contract(backend):
    check_backend(backend)


def test_the_contract_covers_every_operation():
    plumbing = "to_device to_host matrix from_dlpack csr free_memory resident_bytes require_memory"
    methods = {name for name, value in vars(Backend).items() if inspect.isfunction(value)}
    public = {name for name in methods if not name.startswith("_")}
    assert public - {name for name, _ in contract._cases()} == set(plumbing.split())


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("spmm", lambda self, *given: np.asfortranarray(Backend.spmm(self, *given))),
        ("row_sums", lambda self, x: x.sum(axis=1, dtype=np.float64)),
        ("layer_norm_backward", lambda self, d_y, y, r, d_x: None),
        ("column_sums", lambda self, x: x.sum(axis=0) * x.dtype.type(1 + 1e-7)),
    ],
    ids=["order", "type", "nothing written", "single precision"],
)
def test_a_breach_of_the_contract_is_named(name, mistake):
    with pytest.raises(AssertionError, match=f"\n{name}, in float"):
        check_backend(type("Faulty", (Backend,), {name: mistake})())


def test_four_members_make_a_backend_on_which_everything_runs():
    cupy = standin.modules()["cupy"]

    class Own(Backend):
        name, xp = "own", cupy

        def to_device(self, array):
            return standin.DeviceArray(np.array(array, order="C"))

        def to_host(self, array):
            return cupy.asnumpy(array)

    check_backend(Own())
    problem = vars(ng.generators.block_model(200, 3, random_state=0)).values()
    own, usual = (ng.audit(*problem, backend=name) for name in (Own(), "numpy"))
    assert_allclose(own.probabilities, usual.probabilities, atol=1e-2)


def test_the_irregular_operations_match_dense_formulas():
    matrix, (i, j), columns = sp.csr_array(DENSE), np.triu_indices(9, 1), np.arange(9)
    assert_allclose(HOST.sparse_pair_dots(matrix, i, j), (DENSE @ DENSE.T)[i, j])
    first, second = DENSE[i] * (columns != j[:, None]), DENSE[j] * (columns != i[:, None])
    paths = [first * second > 0, first * second, (first @ (DENSE > 0)) * second]
    assert_allclose(HOST.path_counts(matrix, i, j), np.sum(paths, axis=2), atol=1e-12)

    table, dots = np.zeros((9, 3), np.int32), np.full((9, 3), -np.inf)
    for bounds in [0, 4, 9], [0, 9]:  # The second call meets the rows of the first again.
        HOST.keep_nearest(X, columns, np.array(bounds), table, dots)
    assert table.tolist() == np.argsort(1e9 * np.eye(9) - X @ X.T)[:, :3].tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_vector_exponential_is_right_to_the_last_digits(dtype):
    least, most = np.log([np.finfo(dtype).tiny, np.finfo(dtype).max])
    x = np.linspace(least + 1e-3, np.floor(most), 100_001, dtype=dtype)
    assert_allclose(HOST.exp(x.copy()), np.exp(x), rtol=3 * np.finfo(dtype).eps)
    special = HOST.exp(np.array([0, least - 1, -1e30, -np.inf, np.nan], dtype))
    np.testing.assert_array_equal(special, [1, 0, 0, 0, np.nan])


def test_a_hub_is_cut_into_pieces_that_no_thread_waits_for(backend, monkeypatch):
    monkeypatch.setattr(cuda, "_LONGEST_ROW", 4)
    monkeypatch.setattr(cuda, "_PIECE", 2)
    dense = np.tril(RNG.random((30, 30)), -1)
    matrix, x = backend.csr(sp.csr_array(dense)), RNG.random((30, 3))
    assert_allclose(backend.to_host(ng.linalg.spmm(matrix, x, backend=backend)), dense @ x)
    if backend.name == "cupy":
        while matrix.plan:
            starts, matrix = matrix.plan
            assert np.diff(backend.to_host(starts)).max() <= 4
        assert np.diff(backend.to_host(matrix.indptr)).max() <= 4


@pytest.fixture
def card():
    """The stand-in, in the place of CuPy for whoever asks for it."""
    with mock.patch.dict(sys.modules, standin.modules()):
        yield get_backend("cupy")


def test_arrays_on_a_device_stay_there(card):
    matrix, x = card.csr(sp.csr_array(DENSE)), card.to_device(X)
    layer, mlp = ng.nn.LinearAttention(6, 2, backend="cupy"), ng.nn.MLP([6, 4, 6], backend="cupy")
    adam = ng.nn.Adam([layer, mlp])
    standin.events.clear()
    results = [
        ng.linalg.spmm(matrix, x),
        ng.linalg.spmm(matrix, standin.Foreign(X)),
        ng.linalg.propagate(ng.linalg.normalise(matrix), x),
        ng.linalg.sddmm(matrix, x),
        ng.linalg.unit_rows(x),
        *(part.backward(x, part.forward(standin.Foreign(X))[1]) for part in (layer, mlp)),
        *ng.nn.contrastive_loss(x, matrix),
        *ng.nn.label_loss(x, abs(x)),
    ]
    adam.step()
    assert all(type(result) is standin.DeviceArray for result in results)
    assert standin.events["upload"] == standin.events["download"] == standin.events["sync"] == 0
    assert_allclose(card.to_host(results[1]), DENSE @ X)


def test_another_library_s_sparse_matrix_is_used_where_it_lies(card):
    host = sp.csr_array(DENSE)
    arrays = {name: standin.Foreign(getattr(host, name)) for name in ("indptr", "indices", "data")}
    standin.events.clear()
    product = ng.linalg.spmm(SimpleNamespace(**arrays, shape=host.shape), standin.Foreign(X))
    assert (standin.events["upload"], standin.events["download"]) == (0, 1)  # It looks for hubs.
    assert_allclose(card.to_host(product), DENSE @ X)


def test_an_array_is_never_moved_between_devices_or_to_a_layer_on_the_host(card):
    with pytest.raises(ValueError, match="lies on CUDA device 1, but the current device is 0"):
        ng.linalg.unit_rows(standin.Foreign(X, device=1))
    with pytest.raises(ValueError, match='lies on a GPU, but the backend is "numpy"'):
        ng.nn.Linear(6, 2).forward(standin.Foreign(X))


def test_a_fit_reads_features_from_any_device():
    graph, x, y = vars(ng.generators.block_model(200, 3, random_state=0)).values()
    own, usual = (
        ng.DiffusionClassifier().fit(graph, given, y) for given in (standin.Foreign(x), x)
    )
    np.testing.assert_array_equal(own.predict_proba(), usual.predict_proba())


def test_torch_s_tensors_are_read_in_place():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X)
    assert np.shares_memory(HOST.asarray(x), X)
    for matrix in torch.from_numpy(DENSE).to_sparse(), torch.from_numpy(DENSE).to_sparse_csr():
        assert_allclose(ng.linalg.spmm(matrix, x), DENSE @ X)
    diffusion = ng.flow.Diffusion(torch.ones(3, 3)).pour(torch.tensor([0, 2]), torch.tensor([1, 2]))
    assert diffusion.solve().held.tolist() == [1, 2]
    with pytest.raises(ValueError, match="detach"):
        ng.linalg.unit_rows(x.clone().requires_grad_())


@pytest.mark.parametrize("name", ["cupy", standin.standin_backend()])
def test_a_device_and_a_cluster_are_refused_together(name):
    problem = vars(ng.generators.block_model(50, 2, random_state=0)).values()
    with pytest.raises(ValueError, match='backend="cupy" cannot be used with client='):
        ng.DiffusionClassifier(name).fit(*problem, client=object())
    with pytest.raises(ValueError, match='backend="cupy" cannot be used with client='):
        ng.audit(*problem, backend=name, client=object())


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


@pytest.mark.parametrize("room", [{"free_bytes": 10**7}, {"limit": 11 * 10**6}])
def test_a_job_must_fit_in_what_the_card_and_the_pool_s_limit_leave_free(room):
    with pytest.raises(MemoryError, match=r"CUDA device can give 0\.01 GB"):
        standin.standin_backend(**room).require_memory(10**8, "this fit")
