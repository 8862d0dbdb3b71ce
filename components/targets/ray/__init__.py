"""The target `ray`: a RayJob on KubeRay, or a job on a Ray cluster that exists."""
