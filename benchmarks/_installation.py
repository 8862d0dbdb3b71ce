"""A real installation, which KUBECONFIG and MESHMARK_TEST_SETUP name, as for `make test-kfp`."""

import os
import shlex
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from typing import TypeVar

from benchmarks._command import MESHMARK, meshmark

T = TypeVar("T")


def is_named(benchmark: str, *variables: str) -> bool:
    if missing := [name for name in ("MESHMARK_TEST_SETUP", *variables) if name not in os.environ]:
        print(f"{benchmark}: not measured, since {' and '.join(missing)} must name an installation (docs/testing.md)")
    return not missing


def setup_words() -> list[str]:
    return shlex.split(os.environ["MESHMARK_TEST_SETUP"])


@contextmanager
def site(*words: str) -> Iterator[str]:
    """Works in a folder that `meshmark setup` has set up, and gives the hosts' namespace."""
    namespace = f"meshmark-bench-{uuid.uuid4().hex[:8]}"
    setup = ("setup", *words, f"target.namespace={namespace}")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        try:
            meshmark(*setup, "--apply")
            yield namespace
        finally:
            subprocess.run([MESHMARK, *setup, "--teardown", "--all", "--apply"], capture_output=True, check=False)
            subprocess.run(["kubectl", "delete", "namespace", namespace], capture_output=True, check=False)


def until(look: Callable[[], T | None], *, every_s: float, timeout_s: float = 900) -> T:
    deadline = time.monotonic() + timeout_s
    while not (seen := look()):
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting after {timeout_s:g} s.")
        time.sleep(every_s)
    return seen
