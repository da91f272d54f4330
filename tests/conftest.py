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
        return standin_backend()
    try:
        return get_backend(request.param)
    except ValueError as error:
        pytest.skip(str(error))
