"""Telling people that a benchmark's outcome has changed."""

from components.spec.model import Spec
from components.store.blobs import Blobs
from components.store.result import Result


def notify(result: Result, spec: Spec, blobs: Blobs) -> None:
    """Never raises. The spec has no webhook to call yet."""
