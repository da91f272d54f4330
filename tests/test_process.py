"""How the library behaves inside a user's program."""

import subprocess
import sys
from pathlib import Path

import pytest

import noisygraph as ng


def run(script):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_import_compiles_nothing_loads_no_extra_and_changes_no_setting():
    script = """
import gc, os, sys, warnings, numba, numpy, scipy.optimize, scipy.sparse.csgraph, scipy.special
settings = lambda: (dict(os.environ), list(warnings.filters), numpy.geterr())
before = settings()
import noisygraph
from noisygraph import *
assert settings() == before
kernels = [k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher]
assert kernels and not any(k.signatures for k in kernels)
extras = {"cupy", "pyarrow", "networkx", "webencodings", "matplotlib", "dask", "torch", "sklearn"}
print(sorted(extras & set(sys.modules)))
"""
    assert run(script) == "[]"


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_fits_agree_across_threads_and_after_a_fork_with_no_main_guard():
    script = """
import multiprocessing, noisygraph as ng
from concurrent.futures import ThreadPoolExecutor
data = ng.generators.block_model(200, 3, random_state=0)
def fit(_):
    model = ng.RNCGLN(max_epochs=25).fit(data.graph, data.features, data.labels)
    return model.predict_proba().tobytes()
results = [fit(0), *ThreadPoolExecutor(2).map(fit, range(2))]
with multiprocessing.get_context("fork").Pool(1) as pool:
    results += pool.map(fit, [0])
print(len(results), len(set(results)))
"""
    assert run(script) == "4 1"


def test_compiled_and_cached_kernels_agree_to_the_last_bit(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = """
import zlib, noisygraph as ng
graph, x, y = vars(ng.generators.block_model(600, 3, random_state=0)).values()
report = ng.audit(graph, x, y)
for result in (
    report.label_error,
    report.edge_error.data,
    ng.RNCGLN(max_epochs=25).fit(graph, x, y).predict_proba(),
    ng.local_cluster(graph, [0], labels=y).scores,
):
    print(zlib.crc32(result.tobytes()))
"""
    compiled = run(script)
    assert list(tmp_path.rglob("*.nbc"))
    assert run(script) == compiled


def test_kernels_run_when_no_folder_can_hold_their_cache(tmp_path):
    # A file where each cache folder would go blocks writing, even for the superuser.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "cached.py").write_text(
        "from noisygraph.backends.jit import kernel\n@kernel\ndef double(x): return 2 * x\n"
    )
    script = f"""
import os, sys
os.environ.pop("NUMBA_CACHE_DIR", None)
os.environ["HOME"] = os.environ["XDG_CACHE_HOME"] = {str(tmp_path / "__pycache__")!r}
sys.path[:0] = {str(tmp_path)!r}, {str(Path(ng.__file__).parents[1])!r}
from cached import double
print(double(21), double.stats.cache_path)
"""
    assert run(script) == "42 None"
