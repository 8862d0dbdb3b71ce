"""Judging a run against its limits and its history."""
