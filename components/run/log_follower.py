"""The logs that one step is reading during one attempt, and the progress of each host that they show."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from components.core.logs import LogLine, LogUnreadableError
from components.core.redaction.redactor import Redactor
from components.measure.parsers import parser_for
from components.run.host_progress import HostProgress
from components.run.log_budget import Budget
from components.run.log_redactor import LogRedactor
from components.store.attempts import Attempt
from components.store.logs import LogCopier
from components.targets.base import Gang, Target
from components.workloads.base import Workload
from trainer.records import Record

Listener = Callable[[int, LogLine, Record | None], None]


class LogFollower:
    def __init__(
        self,
        attempt: Attempt,
        gang: Gang,
        target: Target,
        workload: Workload,
        *,
        followed: Sequence[int],
        listener: Listener,
        redactor: Redactor,
        clock: Callable[[], float],
        threads: int,
    ) -> None:
        self._attempt, self._gang, self._target, self._workload = attempt, gang, target, workload
        self._followed, self._listener, self._threads = followed, listener, threads
        self._redactor, self._clock = redactor, clock
        self._copiers: dict[int, LogCopier] = {}
        self.progress: dict[int, HostProgress] = {}

    def pull(self, hosts: Sequence[int], now: float, budget: Budget) -> list[int]:
        """Reads what was written by `now`, and returns the hosts for which the time ran out."""
        last_turn_at, unfinished = self._clock() + budget.turns_s, []

        def pull_one(host: int) -> None:
            if self._clock() >= last_turn_at:
                unfinished.append(host)
                return
            copier, seen = self._copier(host), self.progress[host]
            if host not in self._followed:
                copier.catch_up()  # Its follower may have stored what the target no longer has.
            with self._noting_unreadable(host, now):
                more = copier.pull(now)
                all_there_at = self._clock() + self._target.log_delay_s
                while more and self._clock() < all_there_at + budget.backlog_s(host, seen):
                    more = copier.pull(now)
                seen.read_until = seen.known_at if more else math.inf
                if more:
                    unfinished.append(host)

        self._each(hosts, pull_one)
        return sorted(unfinished)

    def save(self, hosts: Sequence[int]) -> None:
        def save_one(host: int) -> None:
            with suppress(LogUnreadableError):
                self._copiers[host].save()

        self._each([host for host in hosts if host in self._copiers], save_one)

    def catch_up(self, hosts: Sequence[int]) -> None:
        self._each(hosts, lambda host: self._copier(host).catch_up())

    @contextmanager
    def _noting_unreadable(self, host: int, now: float) -> Iterator[None]:
        seen = self.progress[host]
        try:
            yield
            seen.unreadable_since = 0.0
        except LogUnreadableError:
            seen.unreadable_since, seen.read_until = seen.unreadable_since or now, math.inf

    def _each(self, hosts: Sequence[int], action: Callable[[int], None]) -> None:
        if min(len(hosts), self._threads) <= 1:
            for host in hosts:
                action(host)
            return
        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(action, hosts))

    def _copier(self, host: int) -> LogCopier:
        if host not in self._copiers:
            seen = self.progress[host] = HostProgress()
            followed, parse = host in self._followed, parser_for(self._attempt.run.spec)
            redactor = LogRedactor(self._redactor, self._attempt.run.spec)

            def read(cursor: str) -> tuple[list[LogLine], str]:
                lines, cursor = self._target.read_log(self._gang, host, cursor)
                return redactor.hide(lines), cursor

            def sink(line: LogLine) -> None:
                record = parse(line)
                seen.see(line, record)
                if followed:
                    self._listener(host, line, record)

            # Host 0 may be the only one that reports steps, so its tail would not do for a verdict.
            needs_whole_log = host == 0 or self._workload.expectations.needs_whole_log
            tail_only = not followed and (not needs_whole_log or self._attempt.end() is not None)
            self._copiers[host] = LogCopier(self._attempt, host, read, sink, tail_only=tail_only)
        return self._copiers[host]
