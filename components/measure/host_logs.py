"""Every host's stored log, read back for measuring."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from components.contracts.logs import LogLine
from components.core.text import printable
from components.measure.command_logs import CommandLogs, without_bare_steps
from components.measure.own_metrics import own_metrics
from components.measure.parsers import wanted_lines
from components.measure.process_logs import ProcessLog, read_trainer_logs, share_stride
from components.measure.suggestion import suggest
from components.spec.command import CommandWorkload
from components.spec.model import Spec
from components.workloads.registry import open_workload

_NAMED_BARS = 4


class LogSource(NamedTuple):
    """One host's log of one attempt."""

    attempt: int
    lines: Callable[[], Iterable[LogLine]]
    started_at: float | None  # By the target's word.


@dataclass(frozen=True)
class HostLogs:
    hosts: list[list[ProcessLog]]
    loss_failures: list[str | None]  # For each host: see LossWatch.failure.
    metrics: dict[str, float] = field(default_factory=dict)  # Those of `workload.metrics`.
    notes: list[str] = field(default_factory=list)
    advice: Callable[[int], str] = lambda _: ""  # See validity.Advice.

    @property
    def bad_loss(self) -> str | None:
        for host, failure in enumerate(self.loss_failures):
            if failure:
                return f"The loss {failure} on host {host}. Lower the learning rate, or check the dtype."
        return None


def read_host_logs(spec: Spec, sources: Sequence[Sequence[LogSource]], *, threads: int = 1) -> HostLogs:
    with ThreadPoolExecutor(threads) as pool:
        each = pool.map if threads > 1 else map
        if spec.workload.kind == "command":
            section, workload = spec.workload, open_workload(spec)

            def read_command(attempts: Sequence[LogSource]) -> CommandLogs:
                logs = CommandLogs(spec, workload, section.metrics or {})
                for source in attempts:
                    logs.read(source.lines(), source.attempt, source.started_at)
                return logs

            read = _of_a_command(section, list(each(read_command, sources)), sources)
        else:
            hosts = list(each(_read_trainer, sources))
            read = HostLogs(hosts, [_first_bad_loss(logs) for logs in hosts])
    for logs in read.hosts:
        share_stride(logs)
    return read


def _read_trainer(attempts: Sequence[LogSource]) -> list[ProcessLog]:
    return [log for each in attempts for log in read_trainer_logs(each.lines(), each.attempt, each.started_at)]


def _first_bad_loss(logs: Sequence[ProcessLog]) -> str | None:
    steps = (log.first_bad_loss for log in logs if log.first_bad_loss is not None)
    return next((f"was not finite at step {step}" for step in steps), None)


def _of_a_command(
    section: CommandWorkload, read: list[CommandLogs], sources: Sequence[Sequence[LogSource]]
) -> HostLogs:
    def advice(host: int) -> str:
        # Another host may be the one that prints.
        others = [other for other in range(len(read)) if read[other].logs[-1].tail and other != host]
        found = next(filter(None, (suggest(sources[each][-1].lines()) for each in [host, *others[:3]])), None)
        return f"{wanted_lines(section.parser, section.pattern)} {found or ''}".strip()

    hosts = [each.logs for each in read]
    without_bare_steps(hosts)
    metrics, notes = own_metrics(section.metrics or {}, [each.metrics for each in read])
    if bars := next((each.bars for each in read if len(each.bars) > 1), None):
        chosen, *others = (f"`{printable(name)[:60]}`" for name in bars[:_NAMED_BARS])
        notes.append(
            f"The steps are those of the progress bar {chosen}, not of {' or '.join(others)}. "
            "workload.ignore leaves a bar out."
        )
    return HostLogs(hosts, [each.losses.failure() for each in read], metrics, notes, advice)
