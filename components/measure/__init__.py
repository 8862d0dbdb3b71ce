"""Turning stored logs into a result."""
