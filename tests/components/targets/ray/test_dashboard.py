import pytest

from components.errors import UnavailableError
from components.targets.ray.dashboard import Dashboard, RayError


def test_a_gateway_that_hides_the_state_api_is_named():
    def gateway(*_):
        raise RayError("Not found.", 404, "")

    with pytest.raises(UnavailableError, match="does not serve /api/v0/nodes"):
        Dashboard(gateway).listed("nodes")
