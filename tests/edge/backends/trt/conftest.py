import pytest

from edge.backends.trt.gpu import open_gpu
from edge.errors import BackendError
from tests.fakes.gpu import fake_gpu

MACHINES = [
    pytest.param({"version": "10.3.0", "integrated": True}, id="fake Jetson"),
    pytest.param({"version": "11.1.0.106", "integrated": False}, id="fake discrete GPU"),
    pytest.param(None, id="real GPU", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module", params=MACHINES)
def machine(request):
    """The fake machine, or None on a real GPU."""
    if request.param:
        with fake_gpu(**request.param) as machine:
            yield machine
        return
    try:
        open_gpu()
    except BackendError as error:
        pytest.skip(f"needs a GPU: {error}")
    yield None
