"""When a step next looks at its gang, and when it renews the gang's lease."""

import logging
import math
import time
from collections.abc import Callable, Sequence

from components.core.errors import MeshmarkError
from components.targets.base import Gang, Target

_RENEWALS_PER_LEASE = 5
# A controller makes a JobSet's Jobs within a second or two.
_FIRST_RENEWAL_TIMEOUT_S = 10.0
_log = logging.getLogger(__name__)


def until_next_look(now: float, interval_s: float, followed: Sequence[int], hosts: int) -> float:
    """Each step has its own moment in every interval of the clock, by the rank of its first host.

    So their looks are evenly spaced, and a death waits half as long to be seen as it would if they fell by chance.
    """
    offset_s = interval_s * min(followed, default=0) / hosts
    return interval_s - (now - offset_s) % interval_s


class Lease:
    def __init__(self, target: Target, gang: Gang, *, length_s: float, clock: Callable[[], float]) -> None:
        self._target, self._gang, self._clock = target, gang, clock
        self._interval_s = length_s / _RENEWALS_PER_LEASE
        self._renewed_at = -math.inf
        self._problem = ""

    def begin(self) -> None:
        """For the step that created the gang and will not follow it: the next step may never start."""
        deadline = time.monotonic() + _FIRST_RENEWAL_TIMEOUT_S
        while not self.keep() and time.monotonic() < deadline:
            time.sleep(0.25)

    def keep(self) -> bool:
        """Renews it if that is due. False means that the gang is not all there yet. A refusal ends no run."""
        if self._clock() - self._renewed_at < self._interval_s:
            return True
        try:
            if not self._target.renew(self._gang):
                return False
        except MeshmarkError as error:
            if str(error) != self._problem:
                _log.info(f"Could not move the deadline of {self._gang.name}: {error}")
            self._problem = str(error)
        self._renewed_at = self._clock()
        return True
