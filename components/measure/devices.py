"""Whether the devices that JAX had are those of the spec."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from components.core.text import counted, name_hosts, printable
from components.measure.observations import Backend, JaxProcess
from components.workloads.base import WantedDevices

_JOIN = (
    "Call jax.distributed.initialize() before any other use of JAX, or set workload.gang=join to have it called. "
    "If each host is meant to work alone, set workload.gang=independent."
)
_JOIN_BY_HAND = (
    "workload.gang=join joins the first program on a host that uses a device, and no child of `multiprocessing`. "
    "Call jax.distributed.initialize() in the process that trains, and set workload.gang=check."
)


class Mismatch(NamedTuple):
    hosts: list[int]
    reason: str


def find_mismatch(wanted: WantedDevices, hosts: Mapping[int, Sequence[JaxProcess]]) -> Mismatch | None:
    """`hosts` has the processes that train, the main one first."""
    best = {host: processes[0].started for host, processes in hosts.items() if processes}
    if problems := {host: problem for host, seen in best.items() if (problem := _problem(wanted, seen))}:
        first = next(iter(problems.values()))
        alike = [host for host, problem in problems.items() if problem == first]
        return Mismatch(alike, f"On {name_hosts(alike)}, JAX {first}")
    # A launcher may form a whole world from one host's processes, which then have the same numbers on every host.
    own = {host: {each.started.process for each in hosts[host]} for host in best}
    counts = Counter(number for numbers in own.values() for number in numbers)
    if wanted.hosts_in_world > 1 and (
        apart := [host for host in own if any(counts[number] > 1 for number in own[host])]
    ):
        return Mismatch(
            apart,
            f"JAX does not span {name_hosts(apart)}: their processes have the same numbers. "
            "Give all processes the address in JAX_COORDINATOR_ADDRESS, and number them over all hosts.",
        )
    return None


def surplus_note(wanted: WantedDevices, seen: Backend) -> str | None:
    if seen.devices <= (named := wanted.per_host * max(wanted.hosts_in_world, min(wanted.hosts, seen.processes))):
        return None
    return (
        f"JAX had {seen.devices} devices, and the spec names {named}. If the program used them all, the figures "
        "for each device are too high. Set hardware.devices_per_host."
    )


def _problem(wanted: WantedDevices, seen: Backend) -> str | None:
    devices = wanted.per_host * wanted.hosts_in_world
    if seen.backend != wanted.platform:
        return f"ran on the {printable(seen.backend).upper()}, and the spec has {wanted.platform.upper()}s. " + (
            "Keep the program from changing JAX_PLATFORMS, or set hardware.accelerator to what it should use."
            if wanted.platform == "cpu"
            else f"Install jax[{'tpu' if wanted.platform == 'tpu' else 'cuda12'}] for the program, and check the "
            "driver and JAX_PLATFORMS. JAX's own warning in `meshmark logs` may say more."
        )
    if seen.processes < wanted.hosts_in_world:
        spanned = counted(seen.processes, "process", "processes")
        fix = _JOIN_BY_HAND if wanted.gang == "join" else _JOIN
        return f"did not span the {wanted.hosts} hosts: it had {spanned}, so they did not train together. {fix}"
    if seen.devices < devices:
        hiding = {"cpu": "jax_num_cpu_devices", "gpu": "CUDA_VISIBLE_DEVICES", "tpu": "TPU_VISIBLE_CHIPS"}[seen.backend]
        return (
            f"had {counted(seen.devices, 'device')}, and the spec has {devices}. Check that the program does not set "
            f"{hiding} and that all its processes join, or name in `hardware` what it should use."
        )
    return None
