"""Which hosts are slower than their peers. Step time cannot tell, since collectives make every host wait."""

import math
from collections.abc import Iterator, Sequence
from statistics import median, median_high, median_low

from components.measure.series import Series
from components.store.result import HostResult

_FEWEST_STEPS = 3
_SHARE_OF_STEP = 0.1  # A host is late in a step when its own work exceeds its peers' by this much of the step,
_LEAST_DELAY_S = 0.02  # and by more than a scheduler's time slices.
_SLOW_RATE = 0.8
_RATES = {"matmul_tflops": ("multiplies matrices", "TFLOP/s"), "memory_gb_per_s": ("moves memory", "GB/s")}


def find_stragglers(series: Series, hosts: Sequence[HostResult]) -> dict[int, str]:
    """One sentence for each slow host."""
    return dict(sorted((dict(_slow_devices(hosts)) | dict(_late_hosts(series))).items()))


def _late_hosts(series: Series) -> Iterator[tuple[int, str]]:
    """Hosts that were late in a quarter of all steps, or in most steps from some point on."""
    delays: dict[int, list[tuple[int, float]]] = {}
    measured = 0
    for own, seconds, warmup in zip(
        zip(*series.own_seconds, strict=True), series.seconds, series.left_out, strict=False
    ):
        known = [value for value in own if not math.isnan(value)]
        if warmup or len(known) < 2 or math.isnan(seconds):
            continue
        usual = median_low(known)
        limit = usual + max(_LEAST_DELAY_S, _SHARE_OF_STEP * seconds)
        for host in [host for host, value in enumerate(own) if value > limit]:
            delays.setdefault(host, []).append((measured, own[host] - usual))
        measured += 1
    for host, late in delays.items():
        lasting = any(len(late) - i >= max(_FEWEST_STEPS, 0.75 * (measured - at)) for i, (at, _) in enumerate(late))
        if lasting or len(late) >= max(_FEWEST_STEPS, measured / 4):
            delay = median(seconds for _, seconds in late)
            yield host, f"Host {host} kept the others waiting {delay:.3g} s in {len(late)} of {measured} steps."


def _slow_devices(hosts: Sequence[HostResult]) -> Iterator[tuple[int, str]]:
    """Noise only slows a trial down, so a host is slow only if its best trial is slow as well as its usual one."""
    for name, (verb, unit) in reversed(_RATES.items()):
        usual, best = f"host_{name}", f"host_best_{name}"
        measured = [host for host in hosts if usual in host.metrics and best in host.metrics]
        if len(measured) < 2:
            continue
        peers, peers_best = (median_high(host.metrics[key] for host in measured) for key in (usual, best))
        for host in measured:
            rate = host.metrics[usual]
            if rate < _SLOW_RATE * peers and host.metrics[best] < _SLOW_RATE * peers_best:
                yield host.host, f"Host {host.host} {verb} at {rate:.3g} {unit}, where its peers reach {peers:.3g}."
