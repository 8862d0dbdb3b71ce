"""A job's logs in Cloud Logging, which answers only 60 reads a minute for a whole project.

Each reading process keeps to its part of the run's share. One request serves all the hosts that it is asked about.
To end a gang, a process reads every host, at the whole run's rate. So that few do that at once, each first waits
for a time of its own, and the first to delete the job relieves the rest.

Supervision takes a read that brings no lines for the host's silence. So such a read rests on a recent reply, or fails.
"""

import json
import math
import random
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from components.core.errors import UnavailableError
from components.core.logs import LogLine
from components.targets.base import MAX_FOLLOWERS
from components.targets.batch.entries import task_of, text_of, to_nanoseconds, to_rfc3339
from components.targets.batch.job import RANK_PREFIX, Object
from components.targets.batch.services import LOG_PAGE, LOGGING_TIMEOUT_S, Logging

# A filter may have 20,000 characters.
_TASKS_IN_A_FILTER = 100
# How long reading may put off the deletion of a job that someone has come to close.
_CLOSING_S = 60.0
_RANK_LINE = re.compile(rf"{RANK_PREFIX}(\d+) (\S*)")


class EntryCursor(NamedTuple):
    """Entries are ordered by these two. As JSON, it is the cursor."""

    nanoseconds: int = 0
    insert_id: str = ""


_Lines = list[tuple[EntryCursor, str]]


class RankLine(NamedTuple):
    host: int
    vm: str
    at: float


class _Refusal(NamedTuple):
    """One request's failure stands for every host, which would otherwise each wait as long for their own."""

    error: UnavailableError
    until: float


@dataclass
class _Tail:
    """What has been fetched of one task's log: everything after `start`."""

    start: EntryCursor
    lines: _Lines = field(default_factory=list)
    due_at: float = 0.0  # When it may be asked for again, by the monotonic clock.

    def take(self, position: EntryCursor) -> _Lines:
        """The lines after `position`. It leaves the tail empty, and so a part of the next request.

        A request fills only empty tails, so this needs no lock.
        """
        fetched = self.lines
        unread = [line for line in fetched if line[0] > position]
        self.start = unread[-1][0] if unread else position
        if fetched:
            self.lines = []
        return unread


def reading_interval(hosts: int, reads_per_minute: float) -> float:
    """The seconds between one process's reads."""
    return 60 / reads_per_minute * min(hosts, MAX_FOLLOWERS)


def lines_per_minute(hosts: int, reads_per_minute: float) -> float:
    """How fast each host may write before the reading falls behind."""
    new_lines = LOG_PAGE / math.ceil(hosts / MAX_FOLLOWERS) - 1  # A read begins with the last line of the one before.
    return new_lines * 60 / reading_interval(hosts, reads_per_minute)


class JobLogs:
    """Threads may share it."""

    def __init__(
        self,
        logging: Logging,
        job: Object,
        *,
        hosts: int,
        reads_per_minute: float,
        delay_s: float,
        stall_s: float,
        is_saved: Callable[[], bool] = lambda: False,
    ) -> None:
        """`is_saved` says whether another process has stored every host's log, for good."""
        self._is_saved = is_saved
        self._logging, self._uid, self._delay_s = logging, job["uid"], delay_s
        self._created = to_nanoseconds(job["createTime"])
        self._gap_s, self._interval_s = 60 / reads_per_minute, reading_interval(hosts, reads_per_minute)
        # The age at which a reply no longer tells that a host is silent. A read then waits for the next one.
        self._fresh_s = min(self._interval_s, stall_s / 4 - delay_s)
        self._stall_s, self._give_up_at, self._has_ended = stall_s, math.inf, False
        self._refusal: _Refusal | None = None
        self._lock = threading.Lock()
        self._tails: dict[int, _Tail] = {}
        self._own_hosts = math.ceil(hosts / MAX_FOLLOWERS)
        self._own_tasks: set[int] = set()  # A step asks about the hosts that it follows before any others.
        self._requested_at, self._rank_lines_due_at, self._fast_until = -math.inf, 0.0, -math.inf
        self._giving_way_s: float | None = None  # What is left of its wait, once a task has ended.
        self._final_output: dict[int, list[str]] = {}
        self.rank_lines: dict[int, RankLine] = {}  # By task.

    def learn_ranks(self, tasks: Iterable[int], *, urgently: bool = False) -> None:
        """Looks for the first lines of these tasks, unless it has them or has looked a moment ago."""
        with self._lock:
            if set(tasks) <= self.rank_lines.keys() or not (urgently or time.monotonic() >= self._rank_lines_due_at):
                return
            condition = f'{self._scope("task")} AND textPayload:"{RANK_PREFIX.strip()}"'
            self._pace()
            for entry in (entry for page, _ in self._pages(condition) for entry in page):
                if said := _RANK_LINE.fullmatch(text_of(entry)):
                    at = to_nanoseconds(entry["timestamp"]) / 1e9
                    self.rank_lines.setdefault(task_of(entry), RankLine(int(said[1]), said[2], at))
            self._rank_lines_due_at = time.monotonic() + self._interval_s

    def last_errors(self, task: int | None) -> list[str]:
        """The last errors of Batch's agent and of Docker, and any refusal, for a task that never began its program."""
        key = -1 if task is None else task
        with self._lock:
            if key not in self._final_output:
                own = f"({self._scope('task')} AND {self._of_task(task)}) OR " if task is not None else ""
                condition = f"{own}({self._scope('agent')} AND severity>=ERROR)"
                self._pace()
                entries = next((page for page, _ in self._pages(condition, newest_first=True, size=20) if page), [])
                # A task's own lines say more than the agent's report that it failed.
                told = [each for each in entries if each["logName"].endswith("task_logs")] or entries
                self._final_output[key] = [text_of(entry) for entry in reversed(told[:3])]
            return self._final_output[key]

    def note_task_end(self, task: int) -> None:
        """The task has ended, so the next read must reach its last line."""
        if self._giving_way_s is None:
            # Every step sees this at once. A process that has read nothing yet has come to close the run.
            self._giving_way_s = random.uniform(0, self._interval_s - self._gap_s) if self._tails else 0.0
        if tail := self._tails.get(task):
            tail.due_at = 0.0

    def wait_out_refusals(self) -> None:
        """Every task has ended. Waiting now holds no VM, and giving up would lose the measurement."""
        if not self._has_ended:
            self._has_ended, self._give_up_at, self._refusal = True, math.inf, None

    def close_soon(self) -> None:
        """This process follows no host. It has come to store what is left and to delete the job."""
        self._own_hosts, self._give_up_at = 0, time.monotonic() + _CLOSING_S

    def read(self, task: int, cursor: str) -> tuple[list[LogLine], str]:
        asked_at = time.monotonic()
        position = EntryCursor(*json.loads(cursor)) if cursor else EntryCursor(self._created)
        tail = self._tails.get(task)
        if tail is None or position < tail.start:
            tail = self._tails[task] = _Tail(position)
        if len(self._own_tasks) < self._own_hosts:
            self._own_tasks.add(task)
        while not (unread := tail.take(position)) and asked_at >= tail.due_at:
            if (refusal := self._refusal) and asked_at < refusal.until and not tail.lines:
                raise refusal.error
            if task not in self._own_tasks:
                self._fast_until = time.monotonic() + self._interval_s
            # Another thread's request may bring this tail too, so there is no waiting in line.
            if self._lock.acquire(timeout=0.02):
                try:
                    if not tail.lines and asked_at >= tail.due_at and self._refusal is refusal:
                        self._fetch(task)
                finally:
                    self._lock.release()
        unread = unread or tail.take(position)
        kept = [LogLine(at.nanoseconds / 1e9, text) for at, text in unread if not _RANK_LINE.fullmatch(text)]
        end = json.dumps(unread[-1][0]) if unread else cursor
        return self.read(task, end) if unread and not kept else (kept, end)

    def _fetch(self, first: int) -> None:
        if first not in self._own_tasks and self._is_saved_by_another():
            self._tails[first].due_at = math.inf
            return
        self._pace()  # Meanwhile, other threads ask for other hosts.
        idle = [task for task, tail in list(self._tails.items()) if not tail.lines]
        others = sorted(idle, key=lambda task: self._tails[task].due_at)
        tails = {task: self._tails[task] for task in [first, *others][:_TASKS_IN_A_FILTER]}
        wanted = " OR ".join(
            f'({self._of_task(task)} AND timestamp>="{to_rfc3339(tail.start.nanoseconds)}")'
            for task, tail in tails.items()
        )
        # Entries arrive out of order, so the newest are left until those before them must have come.
        began, settled = time.monotonic(), to_rfc3339(round((time.time() - self._delay_s) * 1e9))
        try:
            found, more = self._collect(f'{self._scope("task")} AND timestamp<="{settled}" AND ({wanted})', tails)
        except UnavailableError as error:
            self._refusal = _Refusal(error, time.monotonic() + self._interval_s)
            return
        for task, tail in tails.items():
            tail.lines, tail.due_at = found[task], 0.0 if more else began + self._fresh_s
        self._refusal = None

    def _collect(self, condition: str, tails: Mapping[int, _Tail]) -> tuple[dict[int, _Lines], bool]:
        """The new lines of the first page that has any, by task, and whether more follow."""
        found: dict[int, _Lines] = defaultdict(list)
        for page, more in self._pages(condition):
            for entry in page:
                task, position = task_of(entry), EntryCursor(to_nanoseconds(entry["timestamp"]), entry["insertId"])
                if position > tails[task].start:
                    found[task].append((position, text_of(entry)))
            if found:
                return found, more
            if more and time.monotonic() >= self._give_up_at:
                raise UnavailableError("The rest of the logs is in Cloud Logging alone: reading it would hold the VMs.")
        return found, False

    def _request_timeout_s(self) -> float:
        if self._has_ended:
            return max(LOGGING_TIMEOUT_S, 2 * self._stall_s)
        return max(1.0, min(LOGGING_TIMEOUT_S, self._give_up_at - time.monotonic()))

    def _is_saved_by_another(self) -> bool:
        while not self._is_saved():
            if not self._giving_way_s:
                return False
            time.sleep(nap_s := min(self._giving_way_s, 2 * self._gap_s))
            self._giving_way_s -= nap_s
            self._fast_until = time.monotonic() + self._interval_s
        return True

    def _pages(
        self, condition: str, *, newest_first: bool = False, size: int = LOG_PAGE
    ) -> Iterator[tuple[list[Object], bool]]:
        """Each page's entries, and whether more follow, as they may after an empty one. The caller paces the first."""
        token = ""
        while True:
            page = self._logging.page(
                condition, token=token, newest_first=newest_first, size=size, timeout_s=self._request_timeout_s()
            )
            token = page.get("nextPageToken", "")
            yield page.get("entries", []), bool(token)
            if not token:
                return
            self._pace()

    def _pace(self) -> None:
        while True:
            gap_s = self._gap_s if time.monotonic() < self._fast_until or not self._own_hosts else self._interval_s
            if (left := self._requested_at + gap_s - time.monotonic()) <= 0:
                break
            time.sleep(min(left, self._gap_s))
        self._requested_at = time.monotonic()

    def _scope(self, source: str) -> str:
        name = f"projects/{self._logging.project}/logs/batch_{source}_logs"
        return f'logName="{name}" AND labels.job_uid="{self._uid}" AND timestamp>="{to_rfc3339(self._created)}"'

    def _of_task(self, task: int) -> str:
        return f'labels.task_id=~"-group0-{task}(/|$)"'
