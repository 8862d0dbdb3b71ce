"""When a step next looks at its gang."""

from collections.abc import Sequence


def until_next_look(now: float, interval_s: float, followed: Sequence[int], hosts: int) -> float:
    """Each step has its own moment in every interval of the clock, by the rank of its first host.

    So their looks are evenly spaced, and a death waits half as long to be seen as it would if they fell by chance.
    """
    offset_s = interval_s * min(followed, default=0) / hosts
    return interval_s - (now - offset_s) % interval_s
