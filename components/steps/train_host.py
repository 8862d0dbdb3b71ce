"""Step `train-host`: follow some hosts until the gang has ended for good."""

import os
import sys

from components.progress import Announcer, Progress
from components.steps.guard import step_of
from components.steps.launch import parse_item
from components.store.owner import OWNER_VARIABLE
from components.store.runs import Run
from components.supervision.facts import Wait
from components.supervision.supervisor import Supervisor
from components.targets.base import LogLine
from components.workloads.base import open_workload
from trainer.records import Heartbeat, Record, Step


def train_host(item: str) -> None:
    """Succeeds however the gang ends: the outcome is for `evaluate` to state and for `gate` to enforce."""
    hosts, run_parameter = parse_item(item)
    with step_of(run_parameter, "train-host") as run:
        relay = _Relay(run, announces=0 in hosts)
        # kfp.local runs two iterations at a time, so the first one stores the logs of those that wait.
        copies_all = 0 in hosts and OWNER_VARIABLE in os.environ
        end = Supervisor(run, hosts, listener=relay.on_line, copies_all=copies_all).follow(relay.on_wait)
        relay.on_wait(relay.attempt, Wait())
        print(end.reason)


class _Relay:
    """Passes the hosts' lines to the step's own log, and host 0's progress to whoever is watching."""

    def __init__(self, run: Run, *, announces: bool) -> None:
        self._announcer = Announcer(run) if announces else None
        self._expected = open_workload(run.spec).expectations
        self._step: Step | None = None
        self._message = ""
        self.attempt = 0

    def on_line(self, host: int, line: LogLine, record: Record | None) -> None:
        if host == 0 and isinstance(record, Step):
            self._step = record
        if not isinstance(record, Heartbeat):
            sys.stdout.write(f"[host {host}] {line.text}\n".encode("ascii", "backslashreplace").decode())

    def on_wait(self, attempt: int, waiting: Wait) -> None:
        if waiting.message not in ("", self._message):
            print(waiting.message)
        sys.stdout.flush()
        if attempt != self.attempt:
            self._step = None
        self.attempt, self._message = attempt, waiting.message
        if self._announcer is None:
            return
        step, tokens = self._step, self._expected.tokens_per_step
        self._announcer.update(
            Progress(
                stage="train-host",
                message=waiting.message,
                attempt=attempt,
                step=step.step if step else 0,
                steps=self._expected.steps,
                loss=step.loss if step else None,
                tokens_per_s=tokens / step.seconds if step and tokens and step.seconds else None,
            )
        )
