"""A meshmark command in the background, for those who mean to disturb it."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks._command import MESHMARK
from components.core.blobs.store import open_blobs
from components.store.progress import Progress, read_progress
from components.store.run import Run

# A model that compiles in a second or two. The delay leaves time to interfere, and does not change the arithmetic.
SMALL_LLM = (
    "llm-tiny",
    "workload.model={layers: 1, width: 32, heads: 2, kv_heads: 2, head_size: 16, mlp_width: 64}",
    "workload.sequence_length=32",
    "workload.checkpoint_every=5",
    "faults=[{kind: slow, delay: 0.05s}]",
)
ENGINE = "pipelines.engines.local.driver"
_MARK = "MESHMARK_DISTURBED_RUN"


class LiveCommand:
    def __init__(self, folder: Path, *words: str, mark: str = "") -> None:
        self.id = mark or os.urandom(4).hex()
        self.process = subprocess.Popen(
            [MESHMARK, *words, "--json"],
            cwd=folder,
            env={**os.environ, _MARK: self.id},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.communicate()

    def processes(self, **variables: object) -> list[psutil.Process]:
        """Every living process that descends from this command and has these variables."""
        wanted = {_MARK: self.id, **{name: str(value) for name, value in variables.items()}}
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if wanted.items() <= process.environ().items():
                    found.append(process)
        return found

    def host(self, host: int, attempt: int = 0) -> psutil.Process:
        return min(self.processes(JAX_PROCESS_ID=host, MESHMARK_ATTEMPT=attempt), key=psutil.Process.create_time)

    def running(self, word: str) -> list[psutil.Process]:
        """The processes whose command line holds the word."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] if any(word in part for part in process.cmdline()) else []
        return found

    def steps(self) -> list[psutil.Process]:
        """The local engine's process forks a server, and that forks the steps."""
        engine, found = self.running(ENGINE), []
        for process in engine:
            with suppress(psutil.Error):
                found += [process] if sum(each in engine for each in process.parents()) >= 2 else []
        return found

    def result(self) -> dict[str, Any]:
        printed: dict[str, Any] = json.loads(self.process.communicate(timeout=600)[0])
        return printed


class LiveRun(LiveCommand):
    def __init__(self, folder: Path, *words: str) -> None:
        run_id = f"live-{os.urandom(4).hex()}"
        self.results = str(folder / "results")
        self.run = Run(open_blobs(self.results), run_id)
        super().__init__(folder, "run", *words, f"results={self.results}", "--run-id", run_id, mark=run_id)

    def progress(self) -> Progress:
        return read_progress(self.run) or Progress(stage="")

    def wait_for(self, condition: Callable[[], object], *, seconds: float = 300, every: float = 0.02) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline or (self.process.poll() is not None and self.run.result()):
                seen = result.reason if (result := self.run.result()) else self.progress()
                raise TimeoutError(f"run {self.id} never got there: {seen}")
            time.sleep(every)

    def wait_for_step(self, step: int, attempt: int = 0) -> None:
        self.wait_for(lambda: (now := self.progress()).attempt == attempt and now.step >= step)
