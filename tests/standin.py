"""A strict stand-in for a CUDA device, on which the real `CupyBackend` runs.

Arrays compute with NumPy but refuse to mix with host arrays. Only the names and keywords listed
here exist; `test_backends.py` checks those lists against CuPy itself. The CUDA kernels are
built by the host's C++ compiler and run one thread after another. Launches, transfers and
synchronisations are counted. Races, memory use and speed are beyond it.
"""

import ctypes
import operator
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cache, wraps
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.cuda import CupyBackend

events = Counter()  # "launch", "upload", "download", "sync", and the device's "seconds"

UFUNCS = (
    "abs add divide exp isfinite log log1p logaddexp maximum minimum multiply sqrt subtract tanh"
)
FUNCTIONS = dict.fromkeys(UFUNCS.split(), "out dtype") | {
    "arange": "dtype",
    "argsort": "axis",
    "ascontiguousarray": "dtype",
    "clip": "out",
    "concatenate": "axis",
    "take": "axis",
    "cumsum": "axis dtype",
    "empty": "dtype",
    "empty_like": "dtype",
    "eye": "dtype",
    "flatnonzero": "",
    "full": "dtype",
    "matmul": "out",
    "ones": "dtype",
    "ones_like": "dtype",
    "searchsorted": "side",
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
_LAUNCHING_NOTHING = {"empty", "empty_like", "ravel", "reshape", "transpose"}
C_TYPES = {"float32": "float", "float64": "double", "int32": "int", "int64": "long long"}


def _timed(function):
    @wraps(function)
    def call(*args, **options):
        start = time.thread_time()
        result = function(*args, **options)
        events["seconds"] += time.thread_time() - start
        return result

    return call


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
    @_timed
    def call(*args, **options):
        if unknown := set(options) - set(keywords.split()):
            raise TypeError(f"the device's {name} has no keyword {unknown}")
        events["sync"] += name in _SYNCING
        options, values = {key: _unwrap(value) for key, value in options.items()}, _unwrap(args)
        with np.errstate(all="ignore"):  # A device raises no floating-point warnings.
            result = function(*values, **options)
        if name == "ascontiguousarray" and result is values[0]:
            return args[0]
        is_idle = name == "astype" and result is function.__self__
        events["launch"] += name not in _LAUNCHING_NOTHING and not is_idle
        return _wrap(result)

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

    def __dlpack_device__(self):
        return 2, 0  # the first CUDA device

    @_timed
    def set(self, array):
        if type(array) is not np.ndarray or (array.shape, array.dtype) != (self.shape, self.dtype):
            raise TypeError("only a host array of the same shape and type can be uploaded")
        events["upload"] += 1
        self._array[...] = array

    def __len__(self):
        return len(self._array)

    @_timed
    def __getitem__(self, key):
        parts = _index(key)
        events["launch"] += any(isinstance(part, np.ndarray) for part in parts)
        return _wrap(self._array[parts])

    @_timed
    def __setitem__(self, key, value):
        events["launch"] += 1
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


class Foreign:
    """Another library's array on the same device, which offers nothing but DLPack."""

    def __init__(self, array, device=0):
        self._array, self._device = array, device

    def __dlpack_device__(self):
        return 2, self._device

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device != (1, 0):
            raise BufferError("the array lies on a device")
        events["download"] += 1
        return self._array.copy().__dlpack__(**options)


class Kernel:
    """`cupy.ElementwiseKernel`, for arguments that are raw arrays or scalars."""

    def __init__(self, inputs, outputs, body, name):
        self.parameters = [(part.split(), "const") for part in inputs.split(",")]
        self.parameters += [(part.split(), "") for part in outputs.split(",")]
        self.body = body

    def source(self, dtypes, qualifier=""):
        """Return a C++ function that runs every thread, where `dtypes` has each letter's type."""
        typedefs = "".join(f"typedef {C_TYPES[kind]} {letter};" for letter, kind in dtypes.items())
        declared = [
            f"{const} {C_TYPES.get(words[-2], words[-2])} {'*' * (words[0] == 'raw')}{words[-1]}"
            for words, const in self.parameters
        ]
        return (
            f'{typedefs} extern "C" {qualifier} void run({", ".join(declared)}, long long n) '
            f"{{ for (long long i = 0; i < n; i++) {{ {self.body} }} }}"
        )

    def __call__(self, *args, size):
        dtypes, values = {}, list(_unwrap(args))
        for (words, _), value in zip(self.parameters, values, strict=True):
            if (words[0] == "raw") != isinstance(value, np.ndarray):
                raise TypeError(f"{words[-1]} must be an array if it is raw, and else a number")
            if words[0] == "raw" and dtypes.setdefault(words[1], value.dtype.name) != value.dtype:
                raise TypeError(f"{words[-1]} is {value.dtype}, unlike the others of its type")
        events["launch"] += 1
        self._run(_compiled(self.source(dtypes)), dtypes, values, size)

    @_timed
    def _run(self, function, dtypes, values, size):
        flat, passed = {}, []
        for k, ((words, _), value) in enumerate(zip(self.parameters, values, strict=True)):
            if words[0] == "raw":  # CuPy follows the strides of a raw array.
                flat[k] = np.ascontiguousarray(value)
                passed.append(ctypes.c_void_p(flat[k].ctypes.data))
            else:
                kind = np.dtype(dtypes.get(words[0], words[0]))
                passed.append(np.ctypeslib.as_ctypes_type(kind)(value))
        function(*passed, ctypes.c_longlong(size))
        for k, array in flat.items():
            if array is not values[k] and not self.parameters[k][1]:
                values[k][...] = array


@cache
def _compiled(source):
    preamble = """
        #define MATH(g) static float g(float x) { return __builtin_##g##f(x); } \\
                        static double g(double x) { return __builtin_##g(x); }
        namespace device { MATH(exp) MATH(sqrt)
        template <class T> void atomicAdd(T *sum, T x) { *sum += x; }
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = str(Path(folder) / "kernel.so")
        command = [
            "c++",
            "-O1",
            "-shared",
            "-fPIC",
            "-nostdlib",
            "-xc++",
            "-",
            "-lm",
            "-o",
            library,
        ]
        subprocess.run(command, input=preamble + source + "}", text=True, check=True)
        return ctypes.CDLL(library).run


@_timed
def _download(array):
    events["download"] += 1
    return _unwrap(array).copy()


def modules(available=True, free_bytes=8 * 10**9, limit=0):
    """Return the stand-ins for CuPy's modules, by name."""
    cupy = ModuleType("cupy")
    for name, keywords in FUNCTIONS.items():
        setattr(cupy, name, _checked(name, getattr(np, name), keywords))
    for name in DTYPES:
        setattr(cupy, name, getattr(np, name))
    cupy.add.at = _checked("add.at", np.add.at, "")
    cupy.ndarray, cupy.asnumpy, cupy.ElementwiseKernel = DeviceArray, _download, Kernel
    cupy.from_dlpack = lambda foreign: DeviceArray(foreign._array)
    pool = SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 10**6, get_limit=lambda: limit)
    cupy.get_default_memory_pool = lambda: pool
    runtime = SimpleNamespace(memGetInfo=lambda: (free_bytes, 8 * 10**10), getDevice=lambda: 0)
    cupy.cuda = SimpleNamespace(is_available=lambda: available, runtime=runtime)
    return {"cupy": cupy}


def standin_backend(**options):
    with mock.patch.dict(sys.modules, modules(**options)):
        return CupyBackend()
