"""Keeping a gang alive, and ending it, on any target."""
