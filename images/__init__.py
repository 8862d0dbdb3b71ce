"""Dockerfiles and pinned requirements, shipped as package data."""
