"""A run's progress on standard error: ticks and a bar on a terminal, plain lines anywhere else."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from components.core.errors import CancelledError
from components.core.text import printable
from components.store.ledger import Ledger
from components.store.progress import Progress
from pipelines.api.run import Display, StopRequest
from pipelines.cli.output import console, warn
from pipelines.engines.base import ShowProgress

_STAGES = {
    "plan": "Plan",
    "build-image": "Build the image",
    "check-ready": "Check readiness",
    "launch": "Launch",
    "train-host": "Train",
    "evaluate": "Evaluate",
    "trial": "Run trials",
    "suite": "Run the suite",
}
_PLAIN_STEP_EVERY_S = 5.0


class Signals(StopRequest):
    _interrupts = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        # Under nohup a hang-up is ignored, and should stay so.
        hang_up = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
        previous = {each: signal.signal(each, self._receive) for each in (signal.SIGINT, signal.SIGTERM, *hang_up)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def interrupting(self, doing: str) -> Iterator[None]:
        """The first signal unwinds the calls as Ctrl-C does, which no retry on the way swallows. A finalizer may."""
        self._interrupts = True
        try:
            yield
        except KeyboardInterrupt:
            raise CancelledError(f"Stopped by {self._name} while {doing}.") from None
        finally:
            self._interrupts = False

    _name = "SIGINT"

    def _receive(self, number: int, _: object) -> None:
        if not self.reason:
            self._name = signal.Signals(number).name
            self.reason = f"Stopped by {self._name}."
            if self._interrupts:
                raise KeyboardInterrupt


def _figures(progress: Progress) -> str:
    parts = [f"step {progress.step}" + (f"/{progress.steps}" if progress.steps else "")]
    if progress.loss is not None:
        parts.append(f"loss {progress.loss:.3f}")
    if progress.tokens_per_s:
        parts.append(f"{progress.tokens_per_s:,.0f} tokens/s")
    return "  ".join(parts)


class _Lines:
    def __init__(self) -> None:
        self._last = Progress(stage="")
        self._step, self._step_at = 0, float("-inf")

    def show(self, progress: Progress | None) -> None:
        if progress is None:
            return
        if progress.stage != self._last.stage or progress.message not in ("", self._last.message):
            self._say(progress.stage + (f": {printable(progress.message)}" if progress.message else ""))
        due = time.monotonic() - self._step_at > _PLAIN_STEP_EVERY_S or progress.step == progress.steps
        if due and progress.step not in (0, self._step):
            self._say(f"{progress.stage}: {_figures(progress)}")
            self._step, self._step_at = progress.step, time.monotonic()
        self._last = progress

    def _say(self, line: str) -> None:
        with suppress(OSError):  # The run goes on when nobody is reading any more.
            print(line, file=sys.stderr, flush=True)


class _Terminal:
    def __init__(self) -> None:
        from rich import progress as rich

        self.bar = rich.Progress(
            rich.SpinnerColumn(),
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(bar_width=24),
            rich.TimeElapsedColumn(),
            rich.TextColumn("{task.fields[detail]}", markup=False),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._last, self._since = Progress(stage="plan"), time.monotonic()
        self._task = self.bar.add_task(_STAGES["plan"], total=None, detail="")

    def show(self, progress: Progress | None) -> None:
        if progress is not None and progress != self._last:
            with suppress(OSError):  # The terminal may be closed under a run, which goes on.
                self._draw(progress)
            self._last = progress

    def _draw(self, progress: Progress) -> None:
        if progress.stage != self._last.stage:
            figures = f"  {_figures(self._last)}" if self._last.step else ""
            took = f"{time.monotonic() - self._since:6.1f} s"
            self.bar.console.print(f"✓ {_STAGES.get(self._last.stage, self._last.stage):<16}{took}{figures}")
            self.bar.remove_task(self._task)
            self._task = self.bar.add_task(_STAGES.get(progress.stage, progress.stage), total=None, detail="")
            self._since = time.monotonic()
        elif progress.attempt != self._last.attempt:
            self.bar.console.print(f"↻ {printable(progress.message) or 'Restarting'}", style="yellow")
        detail = printable(progress.message) or (_figures(progress) if progress.step else "")
        self.bar.update(
            self._task, completed=progress.step, total=progress.steps if progress.step else None, detail=detail
        )


@contextmanager
def terminal_display(*, verbose: bool) -> Iterator[Display]:
    with (signals := Signals()).handled():
        yield Display(open=partial(_showing, plain=verbose), warn=warn, verbose=verbose, stop=signals)


@contextmanager
def _showing(run: Ledger, *, plain: bool) -> Iterator[ShowProgress]:
    if plain or not sys.stderr.isatty():
        yield _Lines().show
        return
    terminal = _Terminal()
    terminal.bar.console.print(f"{run.spec.name}  {run.id}", style="bold")
    terminal.bar.start()
    try:
        yield terminal.show
    finally:
        with suppress(OSError):
            terminal.bar.stop()
