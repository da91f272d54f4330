"""A strict stand-in for a CUDA device, on which the real `CupyBackend` runs.

Arrays compute with NumPy but refuse to mix with host arrays. Only the names and keywords listed
here exist; `test_backends.py` checks those lists against CuPy itself. Transfers and
synchronisations are counted. Races, memory use and speed are beyond it.
"""

import operator
import sys
from collections import Counter
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.cuda import CupyBackend

events = Counter()  # "upload", "download" and "sync"

UFUNCS = "abs add divide exp isfinite log log1p maximum minimum multiply sqrt subtract tanh"
FUNCTIONS = dict.fromkeys(UFUNCS.split(), "out dtype") | {
    "arange": "dtype",
    "argsort": "axis",
    "ascontiguousarray": "dtype",
    "clip": "out",
    "concatenate": "axis",
    "cumsum": "axis dtype",
    "empty": "dtype",
    "empty_like": "dtype",
    "eye": "dtype",
    "flatnonzero": "",
    "full": "dtype",
    "matmul": "out",
    "ones": "dtype",
    "ones_like": "dtype",
    "stack": "axis",
    "where": "",
    "zeros": "dtype",
    "zeros_like": "dtype",
}
METHODS = dict.fromkeys(["all", "any", "argmax", "max", "mean", "min"], "axis keepdims") | {
    "astype": "copy",
    "copy": "",
    "fill": "",
    "ravel": "",
    "reshape": "",
    "sum": "axis keepdims dtype",
    "transpose": "",
}
DTYPES = ["bool_", "float32", "float64", "int32", "int64"]
_SYNCING = {"flatnonzero"}


def _unwrap(value):
    if isinstance(value, DeviceArray):
        return value._array
    if isinstance(value, np.ndarray) or sp.issparse(value):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value


def _wrap(value):
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _checked(name, function, keywords):
    def call(*args, **options):
        if unknown := set(options) - set(keywords.split()):
            raise TypeError(f"the device's {name} has no keyword {unknown}")
        events["sync"] += name in _SYNCING
        options = {key: _unwrap(value) for key, value in options.items()}
        with np.errstate(all="ignore"):  # A device raises no floating-point warnings.
            return _wrap(function(*_unwrap(args), **options))

    return call


def _index(key):
    parts = _unwrap(key if isinstance(key, tuple) else (key,))
    if any(isinstance(part, list) for part in parts):
        raise TypeError("a host list was used as an index")
    events["sync"] += any(getattr(part, "dtype", None) == np.bool_ for part in parts)
    return parts


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, array):
        self._array = array

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array was converted to a host array implicitly")

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "flags", "T"):
            return _wrap(getattr(self._array, name))
        if name in METHODS:
            return _checked(name, getattr(self._array, name), METHODS[name])
        raise AttributeError(f"the device's arrays have no {name}")

    def __len__(self):
        return len(self._array)

    def __getitem__(self, key):
        return _wrap(self._array[_index(key)])

    def __setitem__(self, key, value):
        self._array[_index(key)] = _unwrap(value)


def _add_operators():
    arithmetic = ["add", "sub", "mul", "truediv", "floordiv", "pow", "matmul", "and", "or"]
    names = [side + name for name in arithmetic for side in ("", "r", "i")]
    for name in [*names, "lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
        method = _checked(name, getattr(np.ndarray, f"__{name}__"), "")
        setattr(DeviceArray, f"__{name}__", method)
    for name, convert in {
        "float": float,
        "int": int,
        "bool": bool,
        "index": operator.index,
    }.items():

        def read(self, convert=convert):
            events["sync"] += 1
            return convert(self._array)

        setattr(DeviceArray, f"__{name}__", read)


_add_operators()


class DeviceSparse:
    def __init__(self, matrix):
        if matrix.dtype.kind not in "bfc":
            raise ValueError("the device's sparse matrices hold no integers")
        events["upload"] += 1
        self._matrix, self.shape, self.dtype = matrix.copy(), matrix.shape, matrix.dtype
        self.has_canonical_format = False

    def __matmul__(self, dense):
        events["sync"] += not self.has_canonical_format
        self.has_canonical_format = True
        return DeviceArray(np.asfortranarray(self._matrix @ _unwrap(dense)))


def _upload(array, order=None):
    events["upload"] += 1
    return DeviceArray(np.array(array, order=order))


def _download(array):
    events["download"] += 1
    return _unwrap(array).copy()


def modules(available=True):
    """Return the stand-ins for CuPy's modules, by name."""
    cupy = ModuleType("cupy")
    for name, keywords in FUNCTIONS.items():
        setattr(cupy, name, _checked(name, getattr(np, name), keywords))
    for name in DTYPES:
        setattr(cupy, name, getattr(np, name))
    cupy.add.at = _checked("add.at", np.add.at, "")
    cupy.asarray, cupy.asnumpy = _upload, _download
    runtime = SimpleNamespace(memGetInfo=lambda: (2 * 10**9, 2 * 10**9))
    cupy.cuda = SimpleNamespace(is_available=lambda: available, runtime=runtime)
    return {"cupy": cupy, "cupyx.scipy.sparse": SimpleNamespace(csr_array=DeviceSparse)}


def standin_backend():
    with mock.patch.dict(sys.modules, modules()):
        return CupyBackend()
