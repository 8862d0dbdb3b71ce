"""Which runs a benchmark has had, in order."""

from components.store.blobs import Blobs
from components.store.result import Result


def record(blobs: Blobs, result: Result) -> None:
    blobs.create(f"history/{result.name}/runs/{result.run_id}", b"")
