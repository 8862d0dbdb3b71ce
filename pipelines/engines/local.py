"""The local engine: the compiled pipeline on this machine, through kfp.local."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from components.steps.guard import FAILURE_MARK
from components.steps.parameters import encode
from components.store.blobs import StoreError, is_remote
from components.store.owner import OWNER_VARIABLE
from components.store.runs import Run

LOG = "pipeline.log"


class LocalPipeline:
    """A pipeline run that lasts no longer than its `with` block, or than this process."""

    def __init__(self, run: Run, *, verbose: bool) -> None:
        self._run, self._verbose = run, verbose
        self._stack = ExitStack()
        self._failures: deque[str] = deque(maxlen=1)

    def __enter__(self) -> "LocalPipeline":
        run = self._run
        scratch = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="meshmark-", ignore_cleanup_errors=True))
        self._log = Path(scratch, LOG) if is_remote(run.uri()) else Path(run.uri(LOG))
        self._driver = subprocess.Popen(
            [sys.executable, "-P", "-m", "pipelines.engines.local_driver", scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            env={**os.environ, OWNER_VARIABLE: str(os.getpid()), "PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
        assert self._driver.stdin is not None
        parameters = {"spec": encode(run.uri("spec.json")), "overrides": "", "site": "", "run_id": encode(run.id)}
        self._driver.stdin.write(json.dumps(parameters).encode() + b"\n")
        self._copier = threading.Thread(target=self._copy_output, args=(self._driver.stdout,), daemon=True)
        self._copier.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._stack, self._driver:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._driver.pid, signal.SIGKILL)
            self._driver.wait()
            self._copier.join(timeout=5)
            if is_remote(self._run.uri()):
                with suppress(StoreError, OSError):
                    self._run.blobs.write(self._run.name(LOG), self._log.read_bytes())

    def wait(self, seconds: float) -> bool:
        """Whether the pipeline has ended."""
        self._copier.join(seconds)
        return not self._copier.is_alive() or self._driver.poll() is not None

    def why_no_result(self) -> str:
        return (
            self._failures[0] if self._failures else f"The pipeline ended without a result. See {self._run.uri(LOG)}."
        )

    def _copy_output(self, output: IO[bytes]) -> None:
        with open(output.fileno(), "rb", closefd=False) as lines, ExitStack() as stack:
            sinks: list[IO[bytes]] = [sys.stderr.buffer] if self._verbose else []
            with suppress(OSError):
                sinks.append(stack.enter_context(self._log.open("ab", buffering=0)))
            for line in lines:
                text = line.decode(errors="replace").strip()
                if text.startswith(FAILURE_MARK):
                    self._failures.append(text.removeprefix(FAILURE_MARK))
                for sink in sinks:
                    with suppress(OSError):  # A full disk or a closed terminal must not block the steps.
                        sink.write(line)
                        sink.flush()
