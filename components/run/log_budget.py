"""How long logs are worth reading. A host can write faster than it is read, and the gang costs money meanwhile."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from components.run.host_progress import HostProgress
from components.store.attempts import Cause
from components.workloads.base import Expectations

# How long one log is read on before the gang gets another look.
_BACKLOG_S = 5.0
# How long reading may keep a failed gang alive: dead nodes answer slowly.
_AFTER_FAILURE_S = 60.0
_HALTED_S = 10.0


class Budget(NamedTuple):
    turns_s: float  # A host whose turn comes later is passed over.
    backlog_s: Callable[[int, HostProgress], float]  # For each host, from the end of its first read.


def for_a_look(ended: Collection[int], hosts: int) -> Budget:
    """A host's last lines say why it ended. Once all have ended, reading holds nothing up."""
    ended_s = math.inf if len(ended) == hosts else _AFTER_FAILURE_S
    return Budget(math.inf, lambda host, _: ended_s if host in ended else _BACKLOG_S)


def for_an_ending(cause: Cause | None, ended: Collection[int], hosts: int, expected: Expectations) -> Budget:
    if cause is Cause.HALTED:
        return Budget(_HALTED_S, lambda *_: _BACKLOG_S)
    usual = for_a_look(ended, hosts)
    if cause is not Cause.FINISHED:
        return usual._replace(turns_s=_AFTER_FAILURE_S)

    def until_measured(host: int, seen: HostProgress) -> float:
        goal, reports = expected.stop_at_step, expected.reporters([host], [host] if seen.step else [])
        is_wanted = goal is None or (reports and not (seen.step and seen.step.step >= goal))
        return math.inf if is_wanted else usual.backlog_s(host, seen)

    return Budget(math.inf, until_measured)
