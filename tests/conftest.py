import shutil

import pytest
from hypothesis import settings

from noisygraph.backends import get_backend
from tests.standin import standin_backend

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(
    scope="session", params=["numpy", "standin", pytest.param("cupy", marks=pytest.mark.gpu)]
)
def backend(request):
    """Each backend in turn. A missing card shows as a skip."""
    if request.param == "standin":
        if shutil.which("c++") is None:
            pytest.skip("the stand-in device needs a C++ compiler")
        return standin_backend()
    try:
        return get_backend(request.param)
    except ValueError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def client():
    """A Dask client of two separate processes."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
