"""Step `train-host`: follow some hosts until the gang has ended for good."""

import os
import sys

from components.core.logs import LogLine
from components.core.retry import restarting_on_error
from components.core.variables import OWNER_VARIABLE
from components.measure.observations import Observation
from components.measure.samples import ProgramStart, Report
from components.run.facts import Wait
from components.run.supervisor import Supervisor
from components.steps.launch import build_image, parse_item
from components.steps.restart import restarting_on_signal
from components.steps.step_context import HOST_MARK, step_of
from components.store.progress import Progress, ProgressWriter
from components.store.run import Run
from components.workloads.registry import open_workload
from trainer.records import Heartbeat, Record, Step


def train_host(hosts: str) -> None:
    """Succeeds however the gang ends: the outcome is for `evaluate` to state and for `gate` to enforce."""
    followed, run_parameter = parse_item(hosts)

    def step() -> None:
        with step_of(run_parameter, "train-host") as run:
            # Copies with the same parameters may swap their builds, and then this run's may still be under way.
            if not (run.image() or run.halted()):
                build_image(run_parameter)
            restarting_on_error(lambda: follow_hosts(run, followed))

    restarting_on_signal(step)


def follow_hosts(run: Run, hosts: range) -> None:
    relay = _LogRelay(run, announces=0 in hosts)
    # kfp.local runs two iterations at a time, so the first one stores the logs of those that wait.
    copies_all = 0 in hosts and OWNER_VARIABLE in os.environ
    end = Supervisor(run, hosts, listener=relay.on_line, copies_all=copies_all).follow(relay.on_wait)
    relay.on_wait(relay.attempt, Wait())
    print(end.reason)


class _LogRelay:
    """Passes the hosts' lines to the step's own log, and their progress to whoever is watching."""

    def __init__(self, run: Run, *, announces: bool) -> None:
        self._progress_writer = ProgressWriter(run) if announces else None
        self._expected = open_workload(run.spec).expectations
        self._step: Step | None = None
        self._message = ""
        self.attempt = 0

    def on_line(self, host: int, line: LogLine, record: Record | None) -> None:
        if isinstance(record, Step) and (record.leads if isinstance(record, Report) else host == 0):
            self._step = record
        if not isinstance(record, Heartbeat | ProgramStart | Observation):
            sys.stdout.write(f"{HOST_MARK}{host}] {line.text}\n".encode("ascii", "backslashreplace").decode())

    def on_wait(self, attempt: int, waiting: Wait) -> None:
        if waiting.message not in ("", self._message):
            print(waiting.message)
        sys.stdout.flush()
        if attempt != self.attempt:
            self._step = None
        self.attempt, self._message = attempt, waiting.message
        if self._progress_writer is None:
            return
        step, tokens = self._step, self._expected.tokens_per_step
        self._progress_writer.update(
            Progress(
                stage="train-host",
                message=waiting.message,
                attempt=attempt,
                step=step.step if step else 0,
                steps=self._expected.steps,
                loss=step.loss if step else None,
                tokens_per_s=tokens / step.seconds if step and tokens and step.seconds > 0 else None,
            )
        )
