"""Whether a cluster can run a gang, and if not, why."""
