"""`meshmark setup`: from a spec to a script that prepares a project or a cluster for it."""
