"""Ending a gang whose JAX does not have the spec's devices, as soon as that is certain."""

import math

from components.core.outcome import Outcome
from components.measure.devices import find_mismatch
from components.measure.observations import JaxProcess
from components.measure.samples import Drawing
from components.run.facts import Ending, Facts
from components.run.host_progress import HostProgress
from components.store.attempts import Cause
from components.targets.base import HostState


def wrong_devices(facts: Facts, *, is_out_of_time: bool) -> Ending | None:
    hosts = {
        host: _training(seen, facts, host, is_out_of_time)
        for host, seen in facts.progress.items()
        if seen.has_first_line  # A tail may show a helper, and not the program.
    }
    if (found := find_mismatch(facts.expectations.devices, hosts)) is None:
        return None
    return Ending(Cause.WRONG_DEVICES, Outcome.INVALID, found.reason, found.hosts)


def _training(seen: HostProgress, facts: Facts, host: int, is_out_of_time: bool) -> list[JaxProcess]:
    """Nothing while those so far may only be preparing, as a launcher or a script for the data does."""
    if seen.step and not (isinstance(seen.step, Drawing) and not seen.step.is_training):
        return seen.observed.trainers(seen.stepped_at)
    if (status := facts.status.hosts[host]).state is HostState.ENDED:  # Wrong devices often end in a crash.
        trainers = seen.observed.trainers()
        return trainers if status.exit_code and any(each.started.is_first for each in trainers) else []
    running = seen.observed.trainers(math.inf)
    since = min((each.started.t for each in running if not each.started.is_worker), default=math.inf)
    is_late = since < (math.inf if is_out_of_time else facts.now - facts.limits.first_step)
    return running if is_late or any(each.usage.is_alone for each in running) else []
