"""Choosing between the two forms of the target `ray`."""

from components.spec.model import Spec
from components.spec.ray import RayTarget
from components.targets.base import Target


def open_ray(spec: Spec) -> Target:
    assert isinstance(spec.target, RayTarget)
    if spec.target.address:
        from components.targets.ray.existing import ExistingCluster

        return ExistingCluster(spec, spec.target)
    from components.targets.ray.kuberay import KubeRay

    return KubeRay(spec, spec.target)
