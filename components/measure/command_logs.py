"""The stored log of a user's program, read back as one log for each process that it ran."""

import re
from collections import deque
from collections.abc import Iterable, Mapping

from components.contracts.logs import LogLine
from components.measure.arrival import spread_bursts
from components.measure.losses import LossWatch
from components.measure.own_metrics import MetricValues
from components.measure.parsers import parser_for
from components.measure.process_logs import QUOTED_LINES, ProcessLog, set_start
from components.measure.samples import Activity, Drawing, Environment, Loss, Report
from components.spec.command import OwnMetric
from components.spec.model import Spec
from components.workloads.base import MIN_MEASURED_STEPS, Workload

# A line between two steps that has one of these words tells that the second one's time is not all training.
_PAUSE = re.compile(r"checkpoint|ckpt|\bsav(?:ed|ing)\b|eval|validat|profil", re.IGNORECASE)


class CommandLogs:
    """One host's, over all attempts."""

    def __init__(self, spec: Spec, workload: Workload, metrics: Mapping[str, OwnMetric]) -> None:
        self._spec, self._workload = spec, workload
        self.logs: list[ProcessLog] = []
        self.losses = LossWatch()
        self.metrics = MetricValues(metrics)
        self.bars: list[str] = []  # Of the last attempt, with the one that counts the steps first.

    def read(self, lines: Iterable[LogLine], attempt: int, started_at: float | None) -> None:
        """`started_at` is the target's time for the attempt's last process."""
        parse, losses, has_metrics = parser_for(self._spec), self.losses, bool(self.metrics.values)
        counters = _Counters(attempt, started_at)
        tail, facts = deque[str](maxlen=QUOTED_LINES), dict[str, str]()
        line = None
        for line in lines:
            if counters.first_at is None:
                counters.first_at = line.time
            record = parse(line)
            if isinstance(record, Report):
                losses.see(record)
                if not counters.add(record) and not isinstance(record, Drawing):
                    counters.see_text(line.text)
            elif isinstance(record, Loss):
                losses.see_loss(record.loss, record.step)
                counters.add_loss(record.step, record.loss)
            elif isinstance(record, Environment):
                facts = record.facts
                continue
            elif line.text.strip():
                tail.append(line.text)
                counters.see_text(record.rest if isinstance(record, Activity) else line.text)
            if has_metrics:
                self.metrics.see(line.text)
        losses.end_attempt()
        logs = counters.finish(line.time if line else 0.0)
        logs[-1].tail, logs[-1].environment = tail, dict(facts)
        warmup_steps = self._workload.expectations.warmup_steps
        for log in logs:
            if log.by_arrival:
                spread_bursts(log, warmup_steps)
            # Words that come with most steps are routine, and tell nothing.
            measured = len(log.steps) - warmup_steps - len(log.unsteady)
            if len(log.after_pauses) <= min(measured / 2, measured - MIN_MEASURED_STEPS):
                log.unsteady += log.after_pauses
        self.logs += logs
        self.bars = sorted(counters.logs, key=lambda name: name != counters.leader) if logs[0].is_bar else []


class _Counters:
    """Which of the things that a log counts are the training steps is known only at its end, so all are kept."""

    def __init__(self, attempt: int, started_at: float | None) -> None:
        self._attempt, self._started_at = attempt, started_at
        self._loss: tuple[int | None, float | None] = (None, None)
        self._has_paused = False
        self.logs: dict[str, list[ProcessLog]] = {}
        self.leader = ""
        self.first_at: float | None = None

    def see_text(self, text: str) -> None:
        """Of a line that is not a new training step."""
        self._has_paused = self._has_paused or bool(_PAUSE.search(text))

    def add(self, report: Report) -> bool:
        """Says whether it is a new training step."""
        if (logs := self.logs.get(report.counter)) is None:
            first = ProcessLog(self._attempt, self.first_at, by_arrival=report.by_arrival)
            first.is_bar = isinstance(report, Drawing)
            logs = self.logs[report.counter] = [first]
        log, step, loss = logs[-1], report.step, report.loss
        if report.leads:
            self.leader = report.counter
        if loss is not None and not log.is_bar and log.by_arrival:
            self._loss = (step, loss)
            if not report.leads:
                self.add_loss(step, loss)
        if log.steps:
            last = log.steps[-1]
            if step < last or (self._started_at and self._started_between(log, report.t)):
                is_recount = self._started_at is not None and self._started_at <= log.ended_at[-1]
                logs.append(log := log.successor(report.t, is_recount=is_recount))
            elif step == last:  # A program that prints each step twice.
                log.set_last_loss(loss)
                return False
        if loss is None and self._loss[0] == step:
            loss = self._loss[1]
        log.add_step(step, report.t, report.seconds, loss)
        if not report.steady:
            log.unsteady.append(step)
        if report.leads and self._has_paused:
            self._has_paused = False
            if len(log.steps) > 1:
                log.after_pauses.append(step)
        return report.leads

    def add_loss(self, step: int | None, loss: float) -> None:
        """From another line than that of its step's time, which may come before or after it."""
        self._loss = (step, loss)
        if (logs := self.logs.get(self.leader)) and logs[-1].steps[-1] == step:
            logs[-1].set_last_loss(loss)

    def finish(self, last_at: float) -> list[ProcessLog]:
        logs = self.logs.get(self.leader) or [ProcessLog(self._attempt, self.first_at)]
        if logs[-1].steps and self._started_between(logs[-1], last_at):
            logs.append(logs[-1].successor(last_at, is_recount=False))
        set_start(logs, self._started_at)
        return logs

    def _started_between(self, log: ProcessLog, time: float) -> bool:
        return self._started_at is not None and log.ended_at[-1] < self._started_at <= time


def without_bare_steps(hosts: Iterable[list[ProcessLog]]) -> None:
    """Where any log of a run has timed steps, lines with a step alone are about something else."""
    hosts = list(hosts)
    if any(log.steps and not log.by_arrival for logs in hosts for log in logs):
        for logs in hosts:
            logs[:] = [log.without_steps() if log.by_arrival else log for log in logs]
