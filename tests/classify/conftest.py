import pytest

from tests.classify.problems import MODELS


@pytest.fixture(params=MODELS)
def make(request):
    """Each estimator's constructor in turn."""
    return MODELS[request.param]
