"""Gangs on Kubernetes: the targets `job` and `jobset`, and the parts that other targets on a cluster share."""
