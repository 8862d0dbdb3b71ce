import pytest

from tests.cluster.ray_cluster import RayCluster


@pytest.fixture(scope="session")
def ray_cluster(registry):
    """At the control plane's address. The test cluster's network has no route out."""
    with RayCluster(registry.partition(":")[0]) as cluster:
        yield cluster
